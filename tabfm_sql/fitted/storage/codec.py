"""Objects to bytes and back: JSON that describes them, followed by the bytes of their arrays.

Unlike a pickle, it can name no code to run. Only the classes of `classes.py` are rebuilt, by
setting their attributes.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabfm_sql.errors import CheckpointError
from tabfm_sql.fitted.storage.classes import class_named, is_storable

_AS_JSON = {type(None), bool, int, float, str}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class Recipe(NamedTuple):
    """Stored in place of an object that the reader makes anew, with its builder of that name."""

    builder: str
    arguments: tuple[Any, ...]


class NotStorableError(Exception):
    """Its argument names the class that has no stored form."""


class Encoder:
    """``substitute`` is asked for what to store in place of an object of any other class."""

    def __init__(self, substitute: Callable[[Any], Any] = lambda _: None) -> None:
        self.classes: set[str] = set()  # the names of those that it has stored
        self._substitute = substitute

    def encode(self, root: Any) -> bytes:
        """The JSON is a list of nodes, in which [n] refers to an earlier one. The root is last."""
        nodes: list[Any] = []
        buffers = bytearray()
        seen: dict[int, tuple[Any, list[int]]] = {}  # holds each object, so that no id is reused

        def refer(item: Any) -> Any:
            if type(item) in _AS_JSON:
                return item
            if id(item) not in seen:
                nodes.append(describe(item))
                seen[id(item)] = item, [len(nodes) - 1]
            return seen[id(item)][1]

        def span(raw: bytes) -> list[int]:
            buffers.extend(raw)
            return [len(buffers) - len(raw), len(buffers)]

        def describe(item: Any) -> list[Any]:
            kind = type(item)
            if kind in _COLLECTIONS.values():
                ordered = item if kind in (list, tuple) else sorted(item, key=repr)
                return [kind.__name__, *map(refer, ordered)]
            if kind is dict:
                return ["dict", [*map(refer, item)], [*map(refer, item.values())]]
            if kind is Decimal:
                return ["decimal", str(item)]
            if kind is bytes:
                return ["bytes", span(item)]
            if isinstance(item, np.ndarray | np.generic) and not item.dtype.hasobject:
                shape = item.shape if isinstance(item, np.ndarray) else None
                return ["numpy", item.dtype.str, shape, span(item.tobytes())]
            if isinstance(item, pa.Array):
                return ["arrow", span(_arrow_bytes(item))]
            if kind is Recipe:
                return ["recipe", item.builder, *map(refer, item.arguments)]
            if is_storable(kind):
                self.classes.add(kind.__name__)
                state = {name: refer(value) for name, value in _state(item).items()}
                return ["object", kind.__name__, state]
            if (other := self._substitute(item)) is None:
                raise NotStorableError(f"{kind.__module__}.{kind.__name__}")
            return describe(other)

        refer([root])
        return json.dumps(nodes, separators=(",", ":")).encode() + b"\n" + buffers


def damaged(cause: str) -> CheckpointError:
    return CheckpointError(
        f"The fitted table is not as AI_FIT gave it: {cause}. Pass all its rows and columns "
        "unchanged, restore it from a good copy, or run AI_FIT again."
    )


def decode(raw: bytes, builders: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    try:
        return _decode(raw, builders or {})
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(f"its contents cannot be read ({error!r:.100})") from error


def _decode(raw: bytes, builders: Mapping[str, Callable[..., Any]]) -> Any:
    end = raw.index(b"\n")
    buffers, made = memoryview(raw)[end + 1 :], list[Any]()

    def values(references: list[Any]) -> list[Any]:
        return [made[each[0]] if type(each) is list else each for each in references]

    def build(tag: str, *parts: Any) -> Any:
        match tag, parts:
            case "dict", (keys, items):
                return dict(zip(values(keys), values(items), strict=True))
            case "decimal", (text,):
                return Decimal(text)
            case "bytes", (span,):
                return bytes(buffers[slice(*span)])
            case "numpy", (dtype, shape, span):
                array = np.frombuffer(buffers[slice(*span)], dtype)
                return array[0] if shape is None else array.reshape(shape).copy()
            case "arrow", (span,):
                batch = pa.ipc.open_stream(bytes(buffers[slice(*span)])).read_next_batch()
                batch.validate(full=True)
                return batch.column(0)
            case "recipe", (builder, *arguments):
                return builders[builder](*values(arguments))
            case "object", (name, state):
                attributes = dict(zip(state, values(state.values()), strict=True))
                return _rebuild(class_named(name), attributes)
        return _COLLECTIONS[tag](values([*parts]))

    for node in json.loads(raw[:end]):
        made.append(build(*node))
    return made[-1][0]


def _state(item: Any) -> dict[str, Any]:
    """Without what a `cached_property` can work out again."""
    if isinstance(item, Enum):
        return {"name": item.name}
    state = item._asdict() if hasattr(item, "_asdict") else vars(item)
    return {
        name: value
        for name, value in state.items()
        if not isinstance(getattr(type(item), name, None), cached_property)
    }


def _rebuild(kind: Any, state: dict[str, Any]) -> Any:
    if issubclass(kind, Enum):
        return kind[state["name"]]
    if issubclass(kind, tuple):
        return kind(**state)
    item = object.__new__(kind)
    vars(item).update(state)
    return item


def _arrow_bytes(values: pa.Array) -> bytes:
    batch, sink = pa.record_batch({"values": values}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()
