"""Writes the fitted tables in pinned/ that are missing, each with its predictions for the query.

Run it with `python tests/pinning.py` after adding a case. Never delete or rewrite a pinned file: it
stands for the tables that users hold.
"""

import ast
import inspect
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import tabfm_sql
from tabfm_sql.fitted.storage.classes import FORMAT, MODULE_OF, class_named
from tabfm_sql.models.registry import NAMED
from tabfm_sql.models.tabfm.sources import Folder
from testkit.calls import call
from testkit.reference import random_checkpoint

PINNED = Path(__file__).with_name("pinned")
TINY = {
    **dict.fromkeys(["col_num_blocks", "row_num_blocks", "icl_num_blocks", "ff_factor"], 1),
    **dict.fromkeys(["col_nhead", "row_nhead", "icl_nhead", "col_num_inds", "row_num_cls"], 2),
    "embed_dim": 8,
    "max_classes": 3,
    "num_freq": 4,
}
ROWS = """
    SELECT range AS id, 'c' || range % 30 AS customer, range % 2 AS tenant,
        's' || range % 70 AS shop, DATE '2024-01-01' + range::INT AS day,
        if(range % 9 = 0, NULL, sin(range)) AS x, cos(range * 3)::DECIMAL(5, 3) AS z,
        ['red', 'green', 'blue'][1 + range * range % 7 % 3] AS colour,
        if(range % 5 = 0, 1, NULL) AS flag, ['tag' || range % 3, 'tag' || range % 4] AS tags,
        MAP {colour: sin(range), 'other': 1} AS shares,
        ['late ', 'fine '][1 + (sin(range) > 0)::INT] || 'order ' || range AS remark,
        remark || ' came in a box that was ' || colour AS review,
        if(sin(range) + cos(range * 7) / 2 > 0, 'yes', 'no') AS answer,
        'kind ' || floor(2.49 * (sin(range) + 1))::INT AS kind,
        'aisle ' || range % 35 AS aisle,
        exp(sin(range) + cos(range * 3) + cos(range * 7) / 9) + range / 50 AS amount
    FROM range(130)
"""
FEW = {"features": ["x", "z", "colour"]}
CASES = {
    "network": ("tabfm-mini", "kind", FEW | {"max_context": 40, "support": "chunked"}),
    "neighbourhoods": ("tabfm-mini", "amount", FEW | {"max_context": 40, "n_ensembles": 1}),
    "later": ("tabfm-mini", "amount", {"features": ["day", "shop"], "n_ensembles": 1}),
    "wide": (
        "tabfm-mini",
        "answer",
        {"features": ["readings"], "max_context": 8, "support": "uniform"},
    ),
    "preset": ("tabfm-mini", "answer", FEW | {"ensemble": True, "n_ensembles": 2}),
    "auto_classes": ("auto", "answer", FEW),
    "auto_numbers": ("auto", "amount", FEW | {"max_context": 24}),
    "auto_trees": ("auto", "kind", {"features": ["x", "shop"]}),
    "auto_listed": ("auto", "amount", FEW | {"candidates": ["randomised trees", "small network"]}),
    "auto_many_classes": ("auto", "aisle", {"features": ["x", "shop"], "group_by": []}),
    "mlp": ("mlp", "answer", FEW | {"n_ensembles": 1}),
    "sentences": ("linear", "answer", {"features": ["review"]}),
    "catboost": ("catboost", "answer", {"features": ["colour"]}),
    "lightgbm": ("lightgbm", "kind", FEW | {"coverage": 0.8, "calibrate": True}),
    "xgboost": ("xgboost", "amount", {"features": ["flag", "colour"], "partition_by": "tenant"}),
    "columns": (
        "linear",
        "answer",
        {
            "exclude": ["kind", "aisle", "amount", "readings", "review", "shares"],
            "group_by": "customer",
            "explain": True,
        },
    ),
    "map": ("linear", "answer", {"features": ["shares"]}),
    "intervals": ("linear", "amount", FEW | {"coverage": 0.8, "quantiles": [0.5]}),
    "student": ("auto", "amount", FEW | {"distill": True, "provenance": True}),
}


def attributes(name):
    """Those that the source of a storable class gives its objects."""
    found = set()
    for kind in class_named(name).__mro__:
        if kind.__module__.startswith("tabfm_sql"):
            [tree] = ast.parse(inspect.getsource(kind)).body
            found |= {node.target.id for node in tree.body if isinstance(node, ast.AnnAssign)}
            found |= {
                node.attr
                for node in ast.walk(tree)
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            }
    return " ".join(sorted(found))


def main():
    folder = PINNED / f"format_{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    layout = folder / "classes.json"
    known = json.loads(layout.read_text()) if layout.exists() else {}
    now = {name: attributes(name) for name in MODULE_OF}
    layout.write_text(json.dumps(now | known, indent=1, sort_keys=True) + "\n")
    with tempfile.TemporaryDirectory() as scratch, tabfm_sql.connect() as con:
        tiny = Folder(random_checkpoint(Path(scratch), TINY))
        mini, auto = NAMED["tabfm-mini"], NAMED["auto"]
        models = {
            "tabfm-mini": replace(mini, source=tiny),
            "auto": replace(auto, network=replace(auto.network, source=tiny)),
        }
        readings = "[round(sin(i * id)) FOR i IN range(501)]::FLOAT[501]"
        con.execute(f"CREATE TABLE t AS SELECT *, {readings} AS readings FROM ({ROWS})")
        for name, (model, label, options) in CASES.items():
            fitted, scored = (folder / f"{name}{end}.parquet" for end in ("", ".scored"))
            if not fitted.exists():
                fit = call("AI_FIT", model, "FROM t WHERE id < 120", label_col=label, **options)
                query = "SELECT * REPLACE (x * (1 + id % 2) AS x, if(id % 3 = 0, 'new', customer)"
                score = call(
                    "AI_SCORE",
                    str(fitted),
                    f"{query} AS customer) FROM t WHERE id BETWEEN 116 AND 123",
                )
                with patch.dict(NAMED, models), patch("tabfm_sql.models.auto.model.FEW_ROWS", 0):
                    con.sql(f"FROM {fit}").write_parquet(str(fitted), compression="zstd")
                con.sql(f"FROM {score}").write_parquet(str(scored), compression="zstd")


if __name__ == "__main__":
    main()
