"""The UDF behind AI_FEATURES."""

from __future__ import annotations

import pyarrow as pa

from tabfm_sql.features.labels import Labels
from tabfm_sql.features.roles import LEFT_OUT
from tabfm_sql.functions.predict import read_context
from tabfm_sql.prediction.context import Context
from tabfm_sql.prediction.inspection import Reading, inspect_column


def features(request: pa.Array, schema: pa.Array, rows: pa.Array) -> list[tuple[object, ...]]:
    call, described, frame = read_context(request, schema, rows)
    context = Context.read(frame, call.options).limited(call.model.max_context)
    labels = Labels(context.label, context.task)
    classes = f", {len(labels.classes):,} classes" if labels.classes else ""
    table: list[tuple[object, ...]] = []
    for name, sql_type in zip(described.names, described.types.values(), strict=True):
        parts = context.frame.named(name)
        if not parts:
            table.append((name, sql_type, *Reading(LEFT_OUT, "by features or exclude")))
        elif parts == [context.label]:
            table.append((name, sql_type, *Reading("label", context.task + classes)))
        else:
            for part in parts:
                shown = part.sql if len(part.path) > 1 else name
                table.append((shown, part.sql_type, *inspect_column(part, context, labels)))
    return table
