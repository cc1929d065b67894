"""Target encodings of free text: a model of the label on the text alone, and the text's topics."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tabfm_sql.data.arrays import Floats
from tabfm_sql.data.frame import Column
from tabfm_sql.data.splits import Split
from tabfm_sql.features.readers import counts_of, map_distinct
from tabfm_sql.features.text.embedding import Embedder
from tabfm_sql.features.text.sparse_linear import SparseLinear
from tabfm_sql.features.text.spelling import plain
from tabfm_sql.features.text.tfidf import TfIdf
from tabfm_sql.features.text.words import WordTfIdf
from tabfm_sql.runtime.cancellation import check_cancelled

MAX_CHARACTERS = 1000
TOPICS = 4
MAX_NGRAMS = 2048
RIDGE_PENALTY = 0.5
# Of sentences:
MAX_TERMS = 8192  # of characters, and as many again of words
MAX_WEIGHTS = 1 << 21  # for each of the two, which leaves fewer terms to very many classes
VOCABULARY_TEXTS, FOLD_ROWS, FINAL_ROWS = 20_000, 20_000, 200_000
FOLD_PASSES, FINAL_PASSES = 6, 24
EMBEDDING_WEIGHT = 1.2  # beside 1 for the terms
DROPOUT, DROPOUT_WITH_EMBEDDING = 0.7, 0.5


class Sentences:
    """For text of many words: a linear model of its words, n-grams and embedding, if it has one."""

    role, width = "text", TOPICS

    def __init__(self, text_model: str | None) -> None:
        self._text_model = text_model

    def fit(self, column: Column, targets: Floats, splits: list[Split]) -> tuple[Floats, Floats]:
        sample = _spaced(np.array([*counts_of(column.values)], object), VOCABULARY_TEXTS)
        texts, most = [*map(_clean, sample)], min(MAX_TERMS, MAX_WEIGHTS // targets.shape[1])
        self._characters, self._words = TfIdf(texts, most), WordTfIdf(texts, most)
        self._embedder = Embedder(self._text_model) if self._text_model else None
        x, estimates = _by_distinct_text(column, self._terms), np.zeros_like(targets)
        dropout = DROPOUT_WITH_EMBEDDING if self._embedder else DROPOUT

        def model(rows: np.ndarray, most: int, passes: int) -> SparseLinear:
            check_cancelled()
            some = _spaced(rows, most)
            return SparseLinear(x[some], targets[some], passes, dropout)

        for train, test in splits:
            estimates[test] = model(train, FOLD_ROWS, FOLD_PASSES)(x[test])
        everything = np.arange(len(targets))
        passes = int(np.clip(FINAL_PASSES * FOLD_ROWS / len(targets), FOLD_PASSES, FINAL_PASSES))
        self._model = model(everything, FINAL_ROWS, passes)
        self._topics = _topics(x[_spaced(everything, FOLD_ROWS)])
        self.width = self._topics.shape[1]
        return x @ self._topics, estimates

    def __call__(self, column: Column) -> tuple[Floats, Floats]:
        x = _by_distinct_text(column, self._terms)
        return x @ self._topics, self._model(x)

    def _terms(self, texts: list[str]) -> Any:
        from scipy.sparse import csr_array, hstack  # slow to import

        cleaned = [*map(_clean, texts)]
        x = hstack([self._characters(cleaned), self._words(cleaned)], "csr") / np.sqrt(2)
        if self._embedder:
            vectors = self._embedder([text[:MAX_CHARACTERS].strip() for text in texts])
            x = hstack([x, csr_array(vectors * EMBEDDING_WEIGHT)], "csr")
        return x.astype(np.float32)


class NGrams:
    """For names and short descriptions: a ridge regression on their character n-grams."""

    role, width = "text", TOPICS

    def fit(self, column: Column, targets: Floats, splits: list[Split]) -> tuple[Floats, Floats]:
        self._tfidf = TfIdf([_clean(text) for text in counts_of(column.values)], MAX_NGRAMS)
        grams = self._grams(column)
        self._topics = _topics(grams)
        self.width = self._topics.shape[1]
        self._weights, estimates = _ridge(grams, targets - targets.mean(0), splits)
        return grams @ self._topics, estimates

    def __call__(self, column: Column) -> tuple[Floats, Floats]:
        grams = self._grams(column)
        return grams @ self._topics, grams @ self._weights

    def _grams(self, column: Column) -> Any:
        return _by_distinct_text(column, lambda texts: self._tfidf([*map(_clean, texts)]))


def _by_distinct_text(column: Column, to_matrix: Callable[[list[str]], Any]) -> Any:
    """A sparse row for each of the column's rows. NULL is read as the empty text."""
    texts = [""]

    def number(text: object) -> int:
        texts.append(str(text))
        return len(texts) - 1

    rows = map_distinct(column.values, number, null=0).astype(int)
    return to_matrix(texts)[rows]


def _topics(x: Any) -> Floats:
    """[terms, topics]: the directions in which the texts differ most."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    return randomized_svd(x, min(TOPICS, *x.shape), random_state=0)[2].T.astype(np.float64)


def _spaced(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _clean(text: str) -> str:
    return plain(text[:MAX_CHARACTERS])


def _ridge(grams: Any, targets: Floats, splits: list[Split]) -> tuple[Floats, Floats]:
    """Weights from all rows, and each fold's estimates from the others.

    Leaving a few rows out has a closed form in the inverse for all rows, which spares a solve.
    """
    from scipy.linalg import inv, solve  # slow to import

    rows, width = grams.shape
    is_dual = rows < width  # the same regression, with one unknown for each row
    products = (grams @ grams.T if is_dual else grams.T @ grams).toarray()
    products[np.diag_indices(len(products))] += RIDGE_PENALTY
    inverse = inv(products, check_finite=False, assume_a="pos")
    solution = inverse @ (targets if is_dual else grams.T @ targets)
    estimates, fit = np.zeros_like(targets), partial(solve, check_finite=False, assume_a="pos")
    for train, test in splits:
        check_cancelled()
        out = np.setdiff1d(np.arange(rows), train)
        if is_dual:
            missed = fit(inverse[np.ix_(out, out)], solution[out])
        elif len(out) < width:
            left = grams[out]
            kept = np.eye(len(out)) - left @ (left @ inverse).T
            missed = fit(kept, targets[out] - left @ solution)
        else:
            own, others = grams[train], grams[out]
            if len(train) < len(out):
                of_train = (own.T @ own).toarray() + RIDGE_PENALTY * np.eye(width)
            else:
                of_train = products - (others.T @ others).toarray()
            estimates[test] = grams[test] @ fit(of_train, own.T @ targets[train])
            continue
        estimates[test] = targets[test] - missed[np.searchsorted(out, test)]
    return grams.T @ solution if is_dual else solution, estimates
