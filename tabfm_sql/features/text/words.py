"""TF-IDF of words and of pairs of neighbouring words, made for all the texts at once."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Ints
from tabfm_sql.features.text.tfidf import weigh_terms


class WordTfIdf:
    def __init__(self, texts: list[str], most: int) -> None:
        """It keeps up to ``most`` terms, each of which occurs in two texts or more."""
        terms, rows = _terms(texts)
        table = pa.table({"term": terms, "row": rows}).group_by("term", use_threads=False)
        counted = table.aggregate([("row", "count_distinct")]).rename_columns(["term", "texts"])
        common = counted.filter(pc.field("texts") > 1)
        common = common.sort_by([("texts", "descending"), ("term", "ascending")])[:most]
        self._terms: list[str] = common["term"].to_pylist()
        self._idf = 1 + np.log((1 + len(texts)) / (1 + common["texts"].to_numpy()))

    def __call__(self, texts: list[str]) -> Any:
        """A sparse [texts, terms] matrix, whose rows have unit length."""
        from scipy.sparse import csr_array  # slow to import

        terms, rows = _terms(texts)
        found = pc.index_in(terms, pa.array(self._terms, terms.type)).fill_null(-1).to_numpy()
        at, shape = np.flatnonzero(found >= 0), (len(texts), len(self._terms))
        return weigh_terms(csr_array((np.ones(len(at)), (rows[at], found[at])), shape), self._idf)


def _terms(texts: list[str]) -> tuple[pa.Array, Ints]:
    """Every word and pair, and the text that it is in."""
    spaced = pc.replace_substring_regex(pa.array(texts, pa.string()), r"[^\pL\pM\pN]+", " ")
    split = pc.split_pattern(spaced, " ")
    is_word = pc.not_equal(split.flatten(), "")
    words = split.flatten().filter(is_word)
    rows = pc.list_parent_indices(split).filter(is_word).to_numpy()
    first = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = pc.binary_join_element_wise(words.take(first), words.take(first + 1), " ")
    return pa.concat_arrays([words, pairs]), np.concatenate([rows, rows[first]])
