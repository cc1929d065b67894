"""The members with their context encoded: rows go in, and each member's own answer comes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tabfm_sql.arrays import Flags, Floats
from tabfm_sql.models.tabfm.members import Member

Scaled = dict[bool, np.ndarray]  # [rows, columns] float32, by Member.power


class Scorer(Protocol):
    @property
    def nbytes(self) -> int: ...

    def score(self, x: np.ndarray) -> np.ndarray: ...


class Panel:
    def __init__(
        self,
        encode: Callable[[np.ndarray, np.ndarray, np.ndarray], Scorer],  # takes encoded.Examples
        members: Sequence[Member],
        is_category: Flags,
        classes: int,
        context: Scaled,
        y: np.ndarray,
    ) -> None:
        """``y`` holds class codes, or standardised amounts."""
        self._members, self._outputs = members, classes or 1
        # Only members that read equally many columns can share a tensor.
        by_width: dict[int, list[int]] = {}
        for place, member in enumerate(members):
            by_width.setdefault(len(member.columns), []).append(place)
        self._groups: list[tuple[list[int], Scorer]] = []
        for places in by_width.values():
            group = [members[place] for place in places]
            labels = [(y + m.shift) % classes if classes else y.astype(np.float32) for m in group]
            categories = is_category[[member.columns for member in group]]
            scorer = encode(self._views(places, context), np.stack(labels), categories)
            self._groups.append((places, scorer))

    @property
    def nbytes(self) -> int:
        return sum(scorer.nbytes for _, scorer in self._groups)

    def __call__(self, rows: Scaled) -> Floats:
        """[members, rows, outputs] logits in the classes' own order, or standardised amounts."""
        answers = np.empty((len(self._members), len(rows[False]), self._outputs))
        for places, scorer in self._groups:
            for place, output in zip(places, scorer.score(self._views(places, rows)), strict=True):
                shift = self._members[place].shift
                answers[place] = np.roll(output[:, : self._outputs], -shift, axis=1)
        return answers

    def _views(self, places: list[int], rows: Scaled) -> np.ndarray:
        members = (self._members[place] for place in places)
        return np.stack([rows[member.power][:, member.columns] for member in members])
