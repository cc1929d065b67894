"""Where a checkpoint's files are: in a folder, or on the Hugging Face hub."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from tabfm_sql.data.target import TASKS
from tabfm_sql.errors import ArgumentError, CheckpointError
from tabfm_sql.models.hub import NotInRepoError, Repository
from tabfm_sql.names import quote_text

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TABFM_LICENSE = "tabfm"  # its name in TABFM_SQL_ACCEPT_LICENSE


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
class HubRepo(Repository):
    sizes: Mapping[str, int] = field(default_factory=dict, compare=False)

    @classmethod
    def parse(cls, url: str) -> HubRepo:
        match = re.fullmatch(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?/?", url)
        if not match:
            raise ArgumentError(
                f"Write {quote_text(url)} as hf://owner/repo or hf://owner/repo@tag."
            )
        repo, revision = match[1], match[2] or "main"
        if repo.lower().startswith("google/tabfm"):  # the hub ignores the case of a name
            return cls(repo.lower(), revision, restricted_as=TABFM_LICENSE)
        return cls(repo, revision)

    def local(self, task: str) -> Path | None:
        config, weights = (self.cached(f"{task}/{name}") for name in (CONFIG, WEIGHTS))
        return config.parent if config and weights else None

    def tasks(self) -> list[str]:
        """Those that the repository has weights for."""
        found, errors = [], []
        for task in TASKS:
            try:
                self.download(f"{task}/{CONFIG}")
                found.append(task)
            except NotInRepoError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    def pinned(self, task: str) -> HubRepo:
        """The same repository at a commit. A branch or tag is looked up once in each process."""
        is_commit = re.fullmatch("[0-9a-f]{40}", self.revision)
        return self if is_commit else replace(self, revision=commit_of(self, task))

    def fetch(self, task: str) -> Path:
        self.check_license()
        pinned = self.pinned(task)
        if folder := pinned.local(task):
            return folder
        pinned.download(f"{task}/{CONFIG}")
        return pinned.download(f"{task}/{WEIGHTS}").parent


@cache
def commit_of(source: HubRepo, task: str) -> str:
    return source.download(f"{task}/{CONFIG}").parent.parent.name


Source = Folder | HubRepo
