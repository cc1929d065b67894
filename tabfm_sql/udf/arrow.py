"""From the structs that DuckDB hands a UDF to frames, whatever its Arrow settings are."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.frame import KEY_SEPARATOR, TAG_SEPARATOR, Column, Frame, Kind
from tabfm_sql.data.schema import Schema
from tabfm_sql.features.plan import check_width
from tabfm_sql.names import fold
from tabfm_sql.udf.parser import parse_type

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMBER_TYPE = "u?(tiny|small|big|huge)int|u?integer|bignum|float|double|decimal|boolean"
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def _time_of_day(texts: pa.Array) -> pa.Array:
    """Without its zone, as DuckDB casts it."""
    parts = pc.extract_regex(texts, r"(?P<h>\d+):(?P<m>\d+):(?P<s>[\d.]+)").flatten()
    hours, minutes, seconds = (np.asarray(part.cast(pa.float64())) for part in parts)
    ticks = np.round((hours * 3600 + minutes * 60 + seconds) * 1e6)
    return pa.array(ticks, from_pandas=True).cast(pa.int64()).view(pa.time64("us"))


_FROM_TEXT = {"bignum": lambda texts: texts.cast(pa.float64()), "time with time zone": _time_of_day}


def to_frame(rows: pa.StructArray, schema: Schema, exact: bool = False) -> Frame:
    """STRUCTs and ARRAYs are spread into their parts.

    The keys of partitions are read ``exact``, so that no two values become one double.
    """
    columns: list[Column] = []
    parts = dict(zip(map(fold, rows.type.names), _fields(rows), strict=True))
    for name, (folded, sql_type) in zip(schema.names, schema.types.items(), strict=True):
        if folded in parts:
            columns += _columns((name,), parse_type(sql_type), parts[folded], exact)
    return Frame(columns, len(rows))


class QueryBatches:
    """Reads columns from the batches of one query. What all batches share is worked out once."""

    def __init__(self, schema: Schema, key_names: Iterable[str]) -> None:
        self._key_names = {*map(fold, key_names)}
        self._described = {
            folded: ((name,), sql_type)
            for name, (folded, sql_type) in zip(schema.names, schema.types.items(), strict=True)
        }
        self._places: dict[bool, dict[str, int]] = {}  # of the fields of the keys, and of the rows

    def reader(self, rows: pa.StructArray, keys: pa.Array) -> Callable[[list[Column]], Frame]:
        converted: dict[Any, list[Column]] = {}  # each once, however many partitions read it

        def read(columns: list[Column]) -> Frame:
            names = dict.fromkeys([column.key[0] for column in columns])
            for name in names:
                if name not in converted:
                    is_key = name in self._key_names
                    converted[name] = self._convert(keys if is_key else rows, str(name), is_key)
            frame = Frame([part for name in names for part in converted[name]], len(rows))
            frame.require(columns, "query")
            return frame

        return read

    def _convert(self, struct: pa.StructArray, name: str, is_key: bool) -> list[Column]:
        if is_key not in self._places:
            self._places[is_key] = {fold(each): at for at, each in enumerate(struct.type.names)}
        if (place := self._places[is_key].get(name)) is None:
            return []
        (path, sql_type), values = self._described[name], struct.field(place)
        # Only a key or a hash would tell -0 from 0, so doubles without a NaN need no copy.
        if sql_type == "DOUBLE" and not is_key and not _has_nan(values):
            return [Column(path, sql_type, Kind.FRACTION, values)]
        return [*_columns(path, parse_type(sql_type), values, is_key)]


def _has_nan(doubles: pa.Array) -> bool:
    """What lies under a NULL counts too."""
    numbers = np.frombuffer(doubles.buffers()[1], np.float64, len(doubles), 8 * doubles.offset)
    return math.isnan(numbers.max(initial=0))


def with_exact_keys(rows: pa.StructArray, keys: pa.Array, schema: Schema) -> Frame:
    """``keys`` is a struct of the partition_by columns, or NULL without any."""
    frame = to_frame(rows, schema)
    if not pa.types.is_struct(keys.type):
        return frame
    return frame.updated(to_frame(keys, schema, exact=True).columns.values())


def _fields(struct: pa.StructArray) -> list[pa.Array]:
    """Not `flatten`, which aborts the process on a UNION."""
    return [struct.field(at) for at in range(struct.type.num_fields)]


def _columns(
    path: tuple[str | int, ...], sql_type: Any, values: pa.Array, exact: bool
) -> Iterator[Column]:
    if sql_type.id == "struct":
        for (name, child), part in zip(sql_type.children, _fields(values), strict=True):
            for column in _columns((*path, name), child, part, exact):
                yield replace(column, values=pc.if_else(values.is_valid(), column.values, None))
    elif sql_type.id == "array":
        (_, child), (_, size) = sql_type.children
        check_width(size)
        for position in range(size):
            parts = _columns((*path, position + 1), child, pc.list_element(values, position), exact)
            yield from (replace(part, sizes=(size, *part.sizes)) for part in parts)
    elif sql_type.id == "list" and (
        sql_type.children[0][1].id in ("varchar", "enum")
        or not pc.any(pc.greater(pc.list_value_length(values), 0)).as_py()  # a bare [] has no type
    ):
        yield Column(path, str(sql_type), Kind.OTHER, _tags(values))
    elif sql_type.id == "map" and _maps_names_to_numbers(sql_type, values):
        yield Column(path, str(sql_type), Kind.OTHER, _entries(values))
    else:
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        yield Column(path, str(sql_type), *_normalise(sql_type.id, values, exact))


def _normalise(type_id: str, values: pa.Array, exact: bool) -> tuple[Kind, pa.Array]:
    arrow_type = values.type
    if type_id == "boolean":
        return Kind.BOOLEAN, values.cast(pa.int8())
    if type_id in ("hugeint", "uhugeint"):  # sent as text
        return Kind.INTEGER, values.cast(pa.string()).cast(pa.decimal256(40, 0))
    if exact and type_id in ("bignum", "time with time zone"):  # sent as text
        return Kind.INTEGER if type_id == "bignum" else Kind.TEXT, values.cast(pa.large_string())
    if type_id in _FROM_TEXT and not pa.types.is_primitive(arrow_type):  # sent as a key would be
        values = _FROM_TEXT[type_id](values.cast(pa.string()))
        arrow_type = values.type
    if type_id in ("varchar", "enum", "uuid"):
        if pa.types.is_dictionary(arrow_type):
            values = values.dictionary.cast(pa.large_string()).take(values.indices)
        return Kind.UUID if type_id == "uuid" else Kind.TEXT, values.cast(pa.large_string())
    if pa.types.is_integer(arrow_type):
        return Kind.INTEGER, values
    if pa.types.is_decimal(arrow_type):
        return Kind.FRACTION, values.cast(pa.decimal128(38, arrow_type.scale))
    if pa.types.is_floating(arrow_type):
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return Kind.FRACTION, pa.array(numbers + 0.0, from_pandas=True)  # -0 is 0, and NaN is NULL
    if pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type):
        return Kind.INSTANT, _seconds(values, exact)
    if pa.types.is_time(arrow_type):
        return Kind.DURATION, _seconds(values)
    missing = np.asarray(values.is_null())
    if pa.types.is_interval(arrow_type):
        parts = np.frombuffer(values.buffers()[1], _INTERVAL, values.offset + len(values))
        parts = parts[values.offset :]
        days = parts["months"] * 30.0 + parts["days"]  # DuckDB compares a month as 30 days
        return Kind.DURATION, pa.array(days * 86_400 + parts["nanoseconds"] / 1e9, mask=missing)
    return Kind.OTHER, pa.array(np.zeros(len(values), np.int8), mask=missing)


def _tags(lists: pa.Array) -> pa.Array:
    """Each list of text as one string, which can be sorted and hashed as any other."""
    tags = pc.list_flatten(lists)
    tags = _normalise("varchar", tags, False)[1] if len(tags) else pa.array([], pa.large_string())
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0), dtype=np.int64)
    whole = pa.LargeListArray.from_arrays(np.r_[0, ends], tags.fill_null(""), mask=lists.is_null())
    return pc.binary_join(whole, pa.scalar(TAG_SEPARATOR, pa.large_string()))


def _maps_names_to_numbers(sql_type: Any, maps: pa.Array) -> bool:
    (_, key), (_, value) = sql_type.children
    is_readable = key.id in ("varchar", "enum") and re.fullmatch(_NUMBER_TYPE, value.id)
    return bool(is_readable) or not len(maps.keys)  # a bare MAP {} has no types


def _entries(maps: pa.Array) -> pa.Array:
    """Each MAP as one string, as for tags. Entries are sorted, since a MAP has no order."""
    lists = maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))
    keys, numbers = pc.list_flatten(lists).flatten()
    if not len(keys):
        return _tags(lists)
    separators = f"[{TAG_SEPARATOR}{KEY_SEPARATOR}]"
    keys = pc.replace_substring_regex(_normalise("varchar", keys, False)[1], separators, " ")
    numbers = numbers.cast(pa.float64(), safe=False).fill_null(math.nan).cast(pa.large_string())
    entries = pc.binary_join_element_wise(keys, numbers, pa.scalar(KEY_SEPARATOR, keys.type))
    sizes = np.asarray(pc.list_value_length(lists).fill_null(0))
    table = pa.table({"row": np.repeat(np.arange(len(lists)), sizes), "entry": entries})
    ordered = table.sort_by([("row", "ascending"), ("entry", "ascending")])["entry"]
    offsets = np.r_[0, np.cumsum(sizes, dtype=np.int64)]
    return _tags(
        pa.LargeListArray.from_arrays(offsets, ordered.combine_chunks(), mask=lists.is_null())
    )


def _seconds(values: pa.Array, exact: bool = False) -> pa.Array:
    """The same double for the same instant in any unit, and NULL for 'infinity'."""
    is_date = pa.types.is_date32(values.type)
    ticks = np.asarray(values.view(pa.int32() if is_date else pa.int64()).fill_null(0))
    largest = np.iinfo(ticks.dtype).max
    missing = np.asarray(values.is_null()) | (ticks == largest) | (ticks <= -largest)
    if exact:
        tick = Decimal(86_400) if is_date else Decimal(1) / _PER_SECOND[values.type.unit]
        return pc.multiply(pa.array(ticks, mask=missing).cast(pa.decimal128(19)), tick)
    if is_date:
        return pa.array(ticks * 86_400.0, mask=missing)
    per_second = _PER_SECOND[values.type.unit]
    whole, part = np.divmod(ticks, per_second)
    return pa.array(whole + part / per_second, mask=missing)
