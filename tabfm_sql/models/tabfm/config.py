"""The sizes of a TabFM network, as a checkpoint's config.json gives them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from tabfm_sql.errors import CheckpointError


@dataclass(frozen=True)
class Config:
    embed_dim: int
    max_classes: int
    col_num_blocks: int
    col_nhead: int
    col_num_inds: int
    row_num_blocks: int
    row_nhead: int
    row_num_cls: int
    icl_num_blocks: int
    icl_nhead: int
    ff_factor: int
    is_classifier: bool
    feature_group_size: int = 3
    num_freq: int = 32
    decoder_hidden: int | None = None

    @property
    def row_dim(self) -> int:
        """The width of a row's vector: its CLS tokens side by side."""
        return self.embed_dim * self.row_num_cls

    def memory_numbers(self, rows: int, columns: int) -> int:
        """How many numbers one member's keys and values hold for a context of this size."""
        summaries = self.col_num_blocks * (2 * columns + self.row_num_cls) * self.col_num_inds
        return 2 * (summaries * self.embed_dim + self.icl_num_blocks * rows * self.row_dim)

    @classmethod
    def read(cls, path: Path) -> Config:
        try:
            fields = dict(json.loads(path.read_bytes()))
            # Some of Google's configs name the task and describe the export.
            if "task" in fields:
                fields.setdefault("is_classifier", fields.pop("task") == "classification")
            for key in ("model_type", "version", "framework"):
                fields.pop(key, None)
            config = cls(**fields)
        except (OSError, ValueError, TypeError) as error:
            raise CheckpointError(f"{path} is not a TabFM config: {error}") from error
        for name, size in fields.items():
            optional = name == "is_classifier" or (name == "decoder_hidden" and size is None)
            if not optional and not (isinstance(size, int) and size > 0):
                raise CheckpointError(f"{path}: {name} must be a positive integer, not {size!r}.")
        return config
