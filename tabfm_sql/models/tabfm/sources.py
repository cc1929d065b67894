"""Where a checkpoint's files are: in a folder, or on the Hugging Face hub."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from tabfm_sql import settings
from tabfm_sql.errors import ArgumentError, CheckpointError
from tabfm_sql.names import quote_text

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TASKS = ("classification", "regression")


class _NotInRepoError(CheckpointError):
    pass


@dataclass(frozen=True)
class Folder:
    """Holds a folder for each task, or is itself the folder of one."""

    root: Path

    def local(self, task: str) -> Path | None:
        folders = (self.root / task, self.root)
        return next((folder for folder in folders if (folder / WEIGHTS).is_file()), None)

    def fetch(self, task: str) -> Path:
        if folder := self.local(task):
            return folder
        raise CheckpointError(
            f"There is no {self.root / task / WEIGHTS}, which {task} needs. "
            f"A checkpoint folder has {task}/{CONFIG} and {task}/{WEIGHTS}."
        )


@dataclass(frozen=True)
class HubRepo:
    repo: str
    revision: str
    restricted_as: str | None = None  # the model's name, if its licence has to be accepted
    sizes: Mapping[str, int] = field(default_factory=dict, compare=False)
    may_download: bool = True

    @classmethod
    def parse(cls, url: str) -> HubRepo:
        match = re.fullmatch(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?/?", url)
        if not match:
            raise ArgumentError(
                f"Write {quote_text(url)} as hf://owner/repo or hf://owner/repo@tag."
            )
        return cls(match[1], match[2] or "main")

    @property
    def command(self) -> str:
        return f"tabfm-sql pull {self.restricted_as or f'hf://{self.repo}@{self.revision}'}"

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

    def local(self, task: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache  # slow to import

        found = [
            try_to_load_from_cache(self.repo, f"{task}/{name}", revision=self.revision)
            for name in (CONFIG, WEIGHTS)
        ]
        return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None

    def tasks(self) -> list[str]:
        """Those that the repository has weights for."""
        found, errors = [], []
        for task in TASKS:
            try:
                self.download(f"{task}/{CONFIG}")
                found.append(task)
            except _NotInRepoError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    def pinned(self, task: str) -> HubRepo:
        """The same repository at a commit. A branch or tag is looked up once in each process."""
        is_commit = re.fullmatch("[0-9a-f]{40}", self.revision)
        return self if is_commit else replace(self, revision=_commit_of(self, task))

    def fetch(self, task: str) -> Path:
        self.check_license()
        pinned = self.pinned(task)
        if folder := pinned.local(task):
            return folder
        pinned.download(f"{task}/{CONFIG}")
        return pinned.download(f"{task}/{WEIGHTS}").parent

    def download(self, file: str, again: bool = False) -> Path:
        if not self.may_download:
            raise CheckpointError(
                f"{self.repo} is not downloaded, and enable_external_access is off. "
                f"Run `{self.command}` first."
            )
        from huggingface_hub import constants, hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            return Path(
                str(hf_hub_download(self.repo, file, revision=self.revision, force_download=again))
            )
        except RemoteEntryNotFoundError as error:
            raise _NotInRepoError(f"hf://{self.repo}@{self.revision} has no {file}.") from error
        except Exception as error:  # the hub's, its HTTP client's and the disk's share no base
            reason = " ".join(str(error.__cause__ or error).split())[:300]
            raise CheckpointError(
                f"Could not download {file} from {self.repo}: {reason.rstrip('.')}. "
                f"With a network connection, run `{self.command}`."
            ) from error


@cache
def _commit_of(source: HubRepo, task: str) -> str:
    return source.download(f"{task}/{CONFIG}").parent.parent.name


Source = Folder | HubRepo
