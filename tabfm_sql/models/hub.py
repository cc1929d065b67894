"""A repository on the Hugging Face hub, and the acceptance of its licence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tabfm_sql import settings
from tabfm_sql.errors import CheckpointError


class NotInRepoError(CheckpointError):
    pass


@dataclass(frozen=True)
class Repository:
    repo: str
    revision: str
    known_as: str | None = None  # the model's name, if it is built in
    restricted_as: str | None = None  # the name under which its licence has to be accepted
    may_download: bool = True

    @property
    def name(self) -> str:
        return self.known_as or f"hf://{self.repo}@{self.revision}"

    @property
    def command(self) -> str:
        return f"tabfm-sql pull {self.name}"

    @property
    def _acceptance(self) -> Path:
        return settings.home() / "accepted" / self.repo.replace("/", "--")

    def accept_license(self) -> None:
        self._acceptance.parent.mkdir(parents=True, exist_ok=True)
        self._acceptance.touch()

    def check_license(self) -> None:
        if self.restricted_as in (None, *settings.accepted_licenses()) or self._acceptance.exists():
            return
        raise CheckpointError(
            f"The weights of {self.name} are non-commercial: their licence forbids commercial and "
            f"production use, of the predictions too. Read it at https://huggingface.co/{self.repo}"
            f", then run `{self.command} --accept-license` or set "
            f"TABFM_SQL_ACCEPT_LICENSE={self.restricted_as}. "
            "The model 'tabfm-mini' has no such limit."
        )

    def cached(self, file: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache  # slow to import

        found = try_to_load_from_cache(self.repo, file, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def download(self, file: str, again: bool = False, into: Path | None = None) -> Path:
        """To the hub's cache, or else ``into`` a folder."""
        with self.downloading(file):
            from huggingface_hub import hf_hub_download

            path = hf_hub_download(
                self.repo, file, revision=self.revision, force_download=again, local_dir=into
            )
            return Path(str(path))

    @contextmanager
    def downloading(self, file: str) -> Iterator[None]:
        """Around any download: refuses it if it is not allowed, and explains its failure."""
        if not self.may_download:
            raise CheckpointError(
                f"{self.repo} is not downloaded, and enable_external_access is off. "
                f"Run `{self.command}` first."
            )
        from huggingface_hub import constants
        from huggingface_hub.errors import RemoteEntryNotFoundError

        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            yield
        except RemoteEntryNotFoundError as error:
            raise NotInRepoError(f"hf://{self.repo}@{self.revision} has no {file}.") from error
        except Exception as error:  # the hub's, its HTTP client's and the disk's share no base
            message = f"Could not download {file} from {self.repo}: {self._explain(error)}"
            raise CheckpointError(message) from error

    def _explain(self, error: BaseException) -> str:
        """The reason, and what to do about it."""
        from huggingface_hub import errors

        # The hub's answer says more than the bare status that caused it. Its other errors, such as
        # "cannot find the requested files in the local cache", say less than their cause.
        if not isinstance(error, errors.HfHubHTTPError):
            error = error.__cause__ or error
        fix = f"To try again, run `{self.command}` in a terminal"
        if isinstance(error, errors.RevisionNotFoundError):
            fix = f"Name a branch, tag or commit that it has in place of '{self.revision}'"
        elif isinstance(error, errors.GatedRepoError):
            fix = (
                f"Ask for access at https://huggingface.co/{self.repo}, log in with "
                f"`hf auth login`, and run `{self.command}`"
            )
        elif isinstance(error, errors.RepositoryNotFoundError):
            fix = "Check its name, or if it is private, log in with `hf auth login`"
        return f"{' '.join(str(error).split())[:1000].rstrip('.')}. {fix}."
