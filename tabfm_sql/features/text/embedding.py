"""Sentence embeddings from the model that `text_model` names, through sentence-transformers."""

from __future__ import annotations

import os
from collections import OrderedDict
from functools import lru_cache
from pathlib import Path

import numpy as np

from tabfm_sql import settings
from tabfm_sql.errors import ArgumentError, CheckpointError
from tabfm_sql.names import quote_text
from tabfm_sql.runtime.cancellation import check_cancelled
from tabfm_sql.runtime.extras import Extra
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.runtime.progress import set_stage

TEXT = Extra("text", ("sentence_transformers",))
TEXTS_AT_ONCE = 256
REMEMBERED_NUMBERS = 1 << 27  # which is 350,000 texts of 384 numbers
PROBE = "A model is known again by what it makes of this sentence."
_embedding = ProcessLock()


def check_text_model(name: str, has_external_access: bool) -> None:
    TEXT.require("text_model")
    if not has_external_access:
        raise ArgumentError(
            f"text_model := {quote_text(name)} reads a folder or the hub, and "
            "enable_external_access is off. Leave it out."
        )


class Embedder:
    """Holds a model's name and not its weights, and refuses another model of that name."""

    def __init__(self, name: str) -> None:
        folder = Path(os.path.expanduser(name))
        self._name = str(folder.resolve()) if folder.is_dir() else name.removeprefix("hf://")
        self._probe = self._embed([PROBE])[0]

    def __call__(self, texts: list[str]) -> np.ndarray:
        """[texts, numbers], in rows of unit length."""
        vectors = self._embed([PROBE, *texts])
        if vectors[0].shape != self._probe.shape or vectors[0] @ self._probe < 0.999:
            raise CheckpointError(
                f"text_model {quote_text(self._name)} is no longer the model that the context was "
                "read with. Restore it, or run AI_FIT again."
            )
        return vectors[1:]

    def _embed(self, texts: list[str]) -> np.ndarray:
        with _embedding:
            return _loaded(self._name, settings.device()).embed(texts)


class _Loaded:
    """Remembers the latest texts, so that folds and later queries embed none of them again."""

    def __init__(self, name: str, device: str) -> None:
        from huggingface_hub import constants
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        set_stage("loading text_model")
        constants.HF_HUB_DISABLE_TELEMETRY = True
        disable_progress_bar()
        try:
            self._model = SentenceTransformer(
                name,
                device=None if device == "auto" else device,
                model_kwargs={"use_safetensors": True},
            )
        except Exception as error:  # the hub's, the disk's and the package's share no base
            raise CheckpointError(
                f"Could not load text_model {quote_text(name)}. Name a folder, or a model on the "
                "hub such as 'sentence-transformers/all-MiniLM-L6-v2', with safetensors weights. "
                f"{' '.join(str(error).split())[:300]}"
            ) from error
        self._vectors: OrderedDict[str, np.ndarray] = OrderedDict()

    def embed(self, texts: list[str]) -> np.ndarray:
        known = self._vectors
        new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
        for first in range(0, len(new), TEXTS_AT_ONCE):
            check_cancelled()
            set_stage("embedding text")
            some = new[first : first + TEXTS_AT_ONCE]
            found = self._model.encode(some, normalize_embeddings=True, show_progress_bar=False)
            known.update(zip(some, np.asarray(found, np.float32), strict=True))
        vectors = np.stack([known[text] for text in texts])
        while len(known) * vectors.shape[1] > REMEMBERED_NUMBERS:
            known.popitem(last=False)
        return vectors


_loaded = lru_cache(maxsize=2)(_Loaded)
