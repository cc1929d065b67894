"""One task's config.json and model.safetensors, checked without reading the weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tabfm_sql.errors import CheckpointError
from tabfm_sql.models.tabfm.config import Config
from tabfm_sql.models.tabfm.sources import CONFIG, WEIGHTS
from tabfm_sql.runtime.files import file_stamp
from tabfm_sql.runtime.sizes import Shared


@dataclass(frozen=True)
class Checkpoint(Shared):
    """Two are equal only if they are the same files, unchanged."""

    weights: Path
    config: Config
    stamp: Hashable
    repair: str | None = field(default=None, compare=False)  # the command that downloads it

    @classmethod
    def open(cls, folder: Path, task: str, repair: str | None = None) -> Checkpoint:
        stamp = file_stamp(folder / CONFIG), file_stamp(folder / WEIGHTS)
        return cls._check(folder, task, stamp, repair)

    @classmethod
    @lru_cache(maxsize=64)
    def _check(cls, folder: Path, task: str, stamp: Hashable, repair: str | None) -> Checkpoint:
        config = Config.read(folder / CONFIG)
        if config.is_classifier != (task == "classification"):
            other = "classification" if config.is_classifier else "regression"
            raise CheckpointError(
                f"{folder / CONFIG} is a checkpoint for {other}, but this label needs {task}. "
                f"Name a folder that has {task}/{WEIGHTS}, or write task := '{other}'."
            )
        checkpoint = cls(folder / WEIGHTS, config, stamp, repair)
        with checkpoint.tensors("numpy"):
            return checkpoint

    @property
    def task(self) -> str:
        return "classification" if self.config.is_classifier else "regression"

    @contextmanager
    def tensors(self, framework: str) -> Iterator[Any]:
        try:
            with safe_open(self.weights, framework) as file:
                yield file
        except (SafetensorError, OSError) as error:
            raise self.damaged(f"is cut short or damaged ({error})") from error

    def damaged(self, cause: str) -> CheckpointError:
        fix = f"Run `{self.repair} --again`" if self.repair else "Restore it from a good copy"
        return CheckpointError(f"{self.weights} {cause}. {fix}.")
