"""How much memory an object keeps alive, with everything that it refers to."""

from __future__ import annotations

import gc
import sys
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

# What the allocator and the libraries' own headers add, which Python does not report.
OBJECT_OVERHEAD, ARRAY_OVERHEAD = 64, 1000


class Shared:
    """Marks a class whose objects outlive any cache entry, and so count in none."""


_NOT_OWNED = (Shared, type, ModuleType, BuiltinFunctionType, Enum)


def deep_size(root: object) -> int:
    """An object that holds memory inside a library reports it in an attribute ``native_bytes``."""
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    buffers: dict[int, int] = {}  # sizes by address
    pending: list[Any] = [root]
    total, seen = 0, set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if type(item) in (str, float, int):
            pass
        elif isinstance(item, _NOT_OWNED):
            continue
        elif isinstance(item, np.ndarray):
            pending.append(item.base)  # a view keeps the whole array alive
        elif isinstance(item, pa.Array):
            buffers |= {part.address: part.size for part in item.buffers() if part}
            total += ARRAY_OVERHEAD
            continue
        elif isinstance(item, tensor):
            storage = item.untyped_storage()
            buffers[storage.data_ptr()] = storage.nbytes()
            total += ARRAY_OVERHEAD
        elif isinstance(item, FunctionType):
            pending.append(item.__closure__)  # but not its module's globals
        else:
            if hasattr(type(item), "native_bytes"):
                total += item.native_bytes
            elif type(item).__module__ == "sklearn.tree._tree":  # 64 bytes a node, and its values
                total += item.capacity * 64 + item.value.nbytes
            pending += gc.get_referents(item)
        total += sys.getsizeof(item) + OBJECT_OVERHEAD
    return total + sum(buffers.values())
