"""Where the network runs. Everything around it runs in this process."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from tabfm_sql.models.tabfm.checkpoint import Checkpoint


class MemberInputs(NamedTuple):
    """The context as each member sees it."""

    x: np.ndarray  # [members, rows, columns] float32, scaled
    y: np.ndarray  # [members, rows] int64 class codes, or a float32 standardised target
    is_category: np.ndarray  # [members, columns]


class Scorer(Protocol):
    def score(self, x: np.ndarray) -> np.ndarray:
        """[members, rows, columns] to [members, rows, outputs] logits or standardised means."""


class Backend(Protocol):
    """Backends that compare equal share what is cached."""

    def encode(self, checkpoint: Checkpoint, precision: str, context: MemberInputs) -> Scorer: ...
