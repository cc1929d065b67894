"""A repository on the Hugging Face hub, and the acceptance of its licence."""

from __future__ import annotations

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
    restricted_as: str | None = None  # the model's name, if its licence has to be accepted
    known_as: str | None = None  # its name otherwise, if it has one
    may_download: bool = True

    @property
    def command(self) -> str:
        name = self.restricted_as or self.known_as or f"hf://{self.repo}@{self.revision}"
        return f"tabfm-sql pull {name}"

    @property
    def _acceptance(self) -> Path:
        return settings.home() / "accepted" / self.repo.replace("/", "--")

    def accept_license(self) -> None:
        self._acceptance.parent.mkdir(parents=True, exist_ok=True)
        self._acceptance.touch()

    def check_license(self) -> None:
        if self.restricted_as and not (settings.license_accepted() or self._acceptance.exists()):
            raise CheckpointError(
                f"The weights of {self.restricted_as} are non-commercial: their licence forbids "
                "commercial and production use, of the predictions too. Read it at "
                f"https://huggingface.co/{self.repo}, then run `{self.command} --accept-license` "
                "or set TABFM_SQL_ACCEPT_LICENSE=1. The model 'tabfm-mini' has no such limit."
            )

    def cached(self, file: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache  # slow to import

        found = try_to_load_from_cache(self.repo, file, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def download(self, file: str, again: bool = False, into: Path | None = None) -> Path:
        """To the hub's cache, or else ``into`` a folder."""
        if not self.may_download:
            raise CheckpointError(
                f"{self.repo} is not downloaded, and enable_external_access is off. "
                f"Run `{self.command}` first."
            )
        from huggingface_hub import constants, hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            path = hf_hub_download(
                self.repo, file, revision=self.revision, force_download=again, local_dir=into
            )
            return Path(str(path))
        except RemoteEntryNotFoundError as error:
            raise NotInRepoError(f"hf://{self.repo}@{self.revision} has no {file}.") from error
        except Exception as error:  # the hub's, its HTTP client's and the disk's share no base
            reason = " ".join(str(error.__cause__ or error).split())[:300]
            raise CheckpointError(
                f"Could not download {file} from {self.repo}: {reason.rstrip('.')}. "
                f"With a network connection, run `{self.command}`."
            ) from error
