"""The members with their context encoded: rows go in, and each member's own output comes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats
from tabfm_sql.models.tabfm.backend import MemberInputs, Scorer
from tabfm_sql.models.tabfm.members import Member
from tabfm_sql.runtime import memory

Scaled = dict[bool, np.ndarray]  # [rows, columns] float32, by Member.power


class EncodedMembers:
    def __init__(
        self,
        encode: Callable[[MemberInputs], Scorer],
        members: Sequence[Member],
        is_category: Flags,
        outputs: int,
        context: Scaled,
        y: np.ndarray,
    ) -> None:
        """``y`` holds class codes, or a standardised target, whose members have no shift."""
        self._members, self._outputs = members, outputs
        # Only members that read equally many columns can share a tensor.
        by_width: dict[int, list[int]] = {}
        for place, member in enumerate(members):
            by_width.setdefault(len(member.columns), []).append(place)
        self._groups: list[tuple[list[int], Scorer]] = []
        for places in by_width.values():
            group = [members[place] for place in places]
            labels = [(y + m.shift) % outputs if m.shift else y for m in group]
            categories = is_category[[member.columns for member in group]]
            scorer = encode(
                MemberInputs(self._views(places, context), np.stack(labels), categories)
            )
            self._groups.append((places, scorer))

    def __call__(self, rows: Scaled) -> Floats:
        """[members, rows, outputs] logits in the classes' own order, or standardised means."""
        outputs = np.empty((len(self._members), len(rows[False]), self._outputs))
        for places, scorer in self._groups:
            for place, output in zip(places, scorer.score(self._views(places, rows)), strict=True):
                shift = self._members[place].shift
                outputs[place] = np.roll(output[:, : self._outputs], -shift, axis=1)
        return outputs

    def _views(self, places: list[int], rows: Scaled) -> np.ndarray:
        members = [self._members[place] for place in places]
        count, width = len(rows[False]), len(members[0].columns)
        memory.require(
            2 * 4 * len(members) * count * width,
            f"A table of {count:,} rows and {width:,} columns with {len(members)} members",
            "Lower max_context or n_ensembles, or use fewer features",
        )
        return np.stack([rows[member.power][:, member.columns] for member in members])
