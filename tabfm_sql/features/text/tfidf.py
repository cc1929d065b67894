"""TF-IDF of the character 3-grams and 4-grams within words.

scikit-learn chooses the vocabulary. Its `transform` loops over every n-gram in Python, so the same
matrix is made here from all the texts' characters at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Floats, Ints


class TfIdf:
    def __init__(self, texts: list[str], most: int) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        fitted = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=most)
        self._idf = fitted.fit(texts).idf_
        grams = fitted.get_feature_names_out()
        self._alphabet = np.unique(_code_points("".join(grams)))
        # A 3-gram ends in the digit 0, which no character has.
        digits = np.zeros((len(grams), 4), np.int64)
        for row, gram in zip(digits, grams, strict=True):
            row[: len(gram)] = self._digits(gram)
        self._grams = digits @ self._base ** np.arange(3, -1, -1)

    def __call__(self, texts: list[str]) -> Any:
        """A sparse [texts, n-grams] matrix, whose rows have unit length."""
        from scipy.sparse import csr_array  # slow to import

        # No n-gram has two spaces in a row, so none is found across two words or two texts.
        padded = [f" {'  '.join(text.lower().split())} " for text in texts]
        digits, base = self._digits("".join(padded) + "   "), self._base
        threes = ((digits[:-3] * base + digits[1:-2]) * base + digits[2:-1]) * base
        both = pa.array(np.column_stack([threes, threes + digits[3:]]).ravel())
        found = pc.index_in(both, pa.array(self._grams)).fill_null(-1).to_numpy()
        at = np.flatnonzero(found >= 0)
        starts = np.searchsorted(at, 2 * np.cumsum([0, *map(len, padded)]))
        shape = len(texts), len(self._grams)
        # Turning it over and back sorts each row, in less time than a sort would.
        matrix = csr_array((np.ones(len(at)), found[at], starts), shape).tocsc()
        matrix.sum_duplicates()
        return weigh_terms(matrix.tocsr(), self._idf)

    @property
    def _base(self) -> int:
        return len(self._alphabet) + 2

    def _digits(self, text: str) -> Ints:
        """Each character's place in the alphabet from 1, and the last digit for any other."""
        table = np.full(self._alphabet[-1] + 2, self._base - 1)
        table[self._alphabet] = np.arange(1, self._base - 1)
        return table.take(_code_points(text), mode="clip")


def weigh_terms(counts: Any, idf: Floats) -> Any:
    """Turns a CSR matrix of counts, in place, into TF-IDF rows of unit length."""
    counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    counts.data /= np.sqrt(np.bincount(row, np.square(counts.data)))[row]
    return counts


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
