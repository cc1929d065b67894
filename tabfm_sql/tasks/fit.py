"""AI_FIT: the fitted models of every partition, as the rows of a table."""

from __future__ import annotations

from typing import NamedTuple

from tabfm_sql.context.partitions import Key
from tabfm_sql.data.metrics import error_of
from tabfm_sql.data.splits import FOLDS, Split, subsample_by_class
from tabfm_sql.errors import NothingToLearnError
from tabfm_sql.features.leaks import leak_warning
from tabfm_sql.fitted.fit import Fitter
from tabfm_sql.fitted.partitioned import PartitionFitters
from tabfm_sql.fitted.provenance import options_json
from tabfm_sql.fitted.routing import Regime
from tabfm_sql.fitted.storage.state import OnlyPickleError, StateWriter
from tabfm_sql.fitted.storage.table import check_size, to_rows
from tabfm_sql.fitted.storage.weights import Weights, storable
from tabfm_sql.models.distillation.distill import Distillation
from tabfm_sql.names import quote_text
from tabfm_sql.runtime.progress import notify
from tabfm_sql.tasks.call import Call, Row

MAX_HELD_OUT_ROWS = 5000
TRIAL_EFFORT = 0.35  # of the student that is tested, which errs a little more than the final one
MAX_GAP_TO_CHEAP = 0.02  # past this, a teacher that is cheap itself is kept
NOTABLE_GAP = 0.1


class _Errors(NamedTuple):
    rows: int | None = None
    teacher: float | None = None
    student: float | None = None

    @property
    def gap(self) -> float | None:
        if self.student is None or not self.teacher:
            return None
        return self.student / self.teacher - 1


def run(call: Call) -> list[Row]:
    model, partitions = call.model, call.partitions
    about: Row = {
        "model": model.name,
        "label": call.options.label_col,
        "license": model.license,
        "commercial_use": model.describe().get("commercial_use"),
    }
    fitters, size = PartitionFitters(storable(model), partitions), 0
    rows: dict[Key, Row] = {}
    weights: Weights = {}
    notices: dict[str, str] = {}  # the first on each topic
    for key in partitions.keys:
        fitter = fitters.for_use(key)
        row = rows[key] = about | {"partition": partitions.show(key), "note": None}
        if isinstance(fitter, Fitter):
            with partitions.naming(key):
                row |= _fit(fitter, call.duckdb_version, weights, notices)
            check_size(size := size + len(row["state"]))
        elif fitter:
            row["note"] = fitter
            notify(f"{fitter} It gets no result.")
    if not size:
        reasons = (row["note"] for row in rows.values() if row["note"])
        raise NothingToLearnError(next(reasons, "No partition has a row with a label."))
    for notice in filter(None, [*notices.values(), license_notice([*rows.values()])]):
        notify(notice)
    return to_rows(partitions, rows, weights)


def license_notice(rows: list[Row]) -> str | None:
    for row in rows:
        if row.get("distilled") and row["commercial_use"] is False:
            return (
                f"this student of {quote_text(row['model'])} inherits its licence, which "
                "forbids commercial and production use, of the predictions too."
            )
    return None


def _fit(fitter: Fitter, duckdb_version: str, weights: Weights, notices: dict[str, str]) -> Row:
    pool, note = fitter.support.pool, None
    distills = pool.options.distill and not pool.target.is_constant
    try:  # first, so that a model that cannot be stored is refused before more time is spent
        state = _store(fitter, None, duckdb_version)
    except OnlyPickleError:
        if not distills:
            raise
        state = None
    # Trees and lines are cheap. What is slow is to compare each row with the context's.
    is_cheap = state is not None and not state.holds_rows
    trial = Distillation(1 if is_cheap else TRIAL_EFFORT, is_cheap) if distills else None
    errors, student = _held_out_errors(fitter, trial), None
    gap = errors.gap or 0
    if is_cheap and gap > MAX_GAP_TO_CHEAP:
        distills, note = False, f"The model is kept, since its student erred {gap:.1%} more."
    elif gap > NOTABLE_GAP:
        note = f"The student erred {gap:.0%} more than its teacher on {errors.rows:,} rows."
    if note:
        notices.setdefault("gap", note)
    if distills or state is None:
        # Regimes share the effort, but each needs a fair student.
        student = Distillation(len(fitter.routing.regimes) ** -0.5, is_cheap, errors.teacher)
        state = _store(fitter, student, duckdb_version)
    weights |= state.weights
    if leaks := fitter.fitted(Regime(), student).leaks:
        notices.setdefault("leak", leak_warning(leaks))
    return {
        "task": pool.task,
        "features": fitter.routing.names,
        "rows": len(pool),
        "options": options_json(pool.options, pool.task),
        "metric": "log_loss" if pool.target.is_classification else "root_mean_squared_error",
        "held_out_error": errors.student if distills else errors.teacher,
        "held_out_rows": errors.rows,
        "distilled": distills,
        "distillation_gap": errors.gap,
        "holds_context_rows": state.holds_rows,
        "note": note,
        "state": state.to_bytes(),
    }


def _store(fitter: Fitter, student: Distillation | None, duckdb_version: str) -> StateWriter:
    state = StateWriter(fitter.routing)
    for regime in fitter.routing.regimes:
        record = None
        if fitter.support.pool.options.provenance:
            record = fitter.provenance(regime, student) | {"duckdb_version": duckdb_version}
        state.add(regime, fitter.fitted(regime, student), record)
    return state


def _held_out_errors(fitter: Fitter, trial: Distillation | None) -> _Errors:
    """On one of AI_EVALUATE's folds: of new entities if there are groups, and the last period."""
    pool, structure = fitter.support.pool, fitter.structure
    regime = Regime(is_new=structure.grouping is not None)
    splits = structure.splitter(regime).split(pool.target, FOLDS, pool.options.seed)
    if not splits:
        return _Errors()
    train, test = splits[-1]
    test, weight = subsample_by_class(
        pool.target, pool.weight, test, MAX_HELD_OUT_ROWS, pool.options.seed
    )
    # Rows of a later period are past the clocks too, as a query's would be.
    regime = regime._replace(is_later=bool(pool.options.time_col and fitter.routing.clocks))
    predict, truth = fitter.held_out(regime, Split(train, test)), pool.target.take(test)
    errors = _Errors(len(test), error_of(predict(None), truth, weight))
    if trial is None:
        return errors
    found = predict(trial._replace(teacher_error=errors.teacher))
    return errors._replace(student=error_of(found, truth, weight))
