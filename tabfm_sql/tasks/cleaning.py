"""What AI_IMPUTE and AI_ANOMALIES share: each batch's rows go to their partition's sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from tabfm_sql.cleaning.sample import Keep, Sample
from tabfm_sql.context.partitions import Key
from tabfm_sql.data.arrays import Ints
from tabfm_sql.data.frame import Frame, Kind
from tabfm_sql.errors import DataError, LimitError
from tabfm_sql.limits import MAX_CLEANED_COLUMNS
from tabfm_sql.names import fold, quote_name
from tabfm_sql.runtime.cache import Cache
from tabfm_sql.runtime.progress import add_rows, notify
from tabfm_sql.tasks.call import Call, ReadBatch, Row, ScoreBatch

# The added columns for some rows of one partition. It is also given a way to tell the user things.
Clean = Callable[[Sample, Frame, Keep, Callable[[str], None]], Row]


def by_partition(call: Call, clean: Clean, is_for_anomalies: bool) -> ScoreBatch:
    _check_columns(call)
    partitions, model = call.partitions, call.model.for_every_column()
    kept, notify_once = Cache(), cache(notify)

    def score_partition(key: Key, rows: Ints, read: ReadBatch) -> Row:
        def keep[T](name: object, build: Callable[[], T]) -> T:
            return kept.get(key, build, part=name)

        sample = keep("sample", lambda: Sample(model, partitions.rows(key), is_for_anomalies))
        frame = read(sample.columns)
        frame = frame if len(rows) == frame.rows else frame.take(rows)
        return clean(sample, frame, keep, notify_once)

    def score(read: ReadBatch) -> Iterator[tuple[Ints, Row]]:
        for key, rows in partitions.route(read(partitions.key_columns)).items():
            if partitions.size(key):
                with partitions.naming(key):
                    columns = score_partition(key, rows, read)
                add_rows(len(rows))
                yield rows, columns

    return score


def _check_columns(call: Call) -> None:
    whole = call.partitions.whole
    if len(whole.features) > MAX_CLEANED_COLUMNS:
        raise LimitError(
            f"The table has {len(whole.features):,} columns, and the limit here is "
            f"{MAX_CLEANED_COLUMNS}. Choose among them with features := [...] or exclude := [...]."
        )
    for name in call.options.columns or ():
        first, *_ = whole.frame.named(name)
        if len(first.path) > 1 or (first.kind is Kind.OTHER and not first.is_empty):
            raise DataError(
                f"columns has {quote_name(name)}, which is {call.schema.types[fold(name)][:60]} "
                "and cannot be predicted. Select its parts as columns of their own."
            )
