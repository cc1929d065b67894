"""AI_FEATURES: how each column of a context is read, and whether it gives the label away."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tabfm_sql.context.partitions import Key
from tabfm_sql.context.pool import SUPPORT_COLUMNS, Pool
from tabfm_sql.context.selection import choose_support
from tabfm_sql.data.frame import Column, ColumnKey, Frame
from tabfm_sql.errors import DataError
from tabfm_sql.features.plan import try_roles
from tabfm_sql.features.roles import LEFT_OUT
from tabfm_sql.fitted.structure import Regime, Structure
from tabfm_sql.names import fold
from tabfm_sql.tasks.call import Call, Row


def run(call: Call) -> list[Row]:
    options = call.options
    only_groups = {*map(fold, options.group_by or ())} & {*map(fold, options.not_features)}
    no_features = dict.fromkeys(only_groups, _reading("group", "no feature"))
    no_features |= {fold(name): _reading("partition") for name in options.partition_by or ()}
    no_features |= dict.fromkeys(SUPPORT_COLUMNS, _reading(LEFT_OUT, "from AI_SUPPORT"))
    if options.time_col in options.not_features:
        no_features[fold(options.time_col or "")] = _reading(
            "time", "list it in features to use it"
        )

    def describe(key: Key, pool: Pool) -> Iterator[Row]:
        whole, readings = pool, {}
        try:
            pool = choose_support(pool, call.model, options.seed).pool
        except DataError:  # dividing a large pool into neighbourhoods reads its columns
            readings = _refusals(try_roles(pool.features, options)[1])
            readable = (c for c in pool.frame.columns.values() if c.key not in readings)
            pool = replace(pool, frame=Frame(readable, len(pool)))
            pool = choose_support(pool, call.model, options.seed).pool
        classes = f", {len(pool.labels.classes):,} classes" if pool.labels.classes else ""
        known = no_features | {fold(options.label_col): _reading("label", pool.task + classes)}
        readings |= _inspect(pool)
        for name, sql_type in zip(call.schema.names, call.schema.types.values(), strict=True):
            row = {"partition": call.partitions.show(key), "column_name": name}
            parts = [] if fold(name) in known else whole.frame.named(name)
            for part in parts:
                shown = {"column_name": part.sql} if len(part.path) > 1 else {}
                yield row | shown | {"column_type": part.sql_type} | readings[part.key]
            if not parts:
                reading = known.get(fold(name), _reading(LEFT_OUT, "by features or exclude"))
                yield row | {"column_type": sql_type} | reading

    return call.partitions.each(describe)


def _reading(role: str, detail: str = "", possible_leak: bool | None = None) -> Row:
    return {"role": role, "detail": detail, "possible_leak": possible_leak}


def _refusals(errors: dict[Column, DataError]) -> dict[ColumnKey, Row]:
    return {column.key: _reading("refused", str(error)) for column, error in errors.items()}


def _inspect(pool: Pool) -> dict[ColumnKey, Row]:
    roles, errors = try_roles(pool.features, pool.options)
    readings = _refusals(errors)
    structure = Structure(pool, roles=roles)
    plan = structure.plan(Regime())
    data = plan.fit(pool.frame, pool.target, structure.splitter(Regime()), pool.options.seed)
    leaks, grouping = structure.find_leaks(plan, data), structure.grouping
    for column, role in structure.roles.items():
        name, notes = role.name, [role.detail]
        if column is structure.key:
            name, notes = "group", [*notes, "a feature for known entities, and not for new ones"]
        elif grouping and not grouping.is_copies and column.key in grouping.columns:
            notes.append("part of what identifies an entity")
        readings[column.key] = _reading(name, ", ".join(filter(None, notes)), leaks.get(column.key))
    return readings
