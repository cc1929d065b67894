"""examples/dbt and examples/dbt_shop, built by the real dbt on four threads."""

import json
import shutil
import subprocess

import numpy as np
from helpers import assert_same_rows, call
from interfaces import BIN, ROOT

import tabfm_sql


def copy_of(example, folder):
    leftovers = shutil.ignore_patterns("target", "logs", "*.duckdb")
    return shutil.copytree(ROOT / "examples" / example, folder / example, ignore=leftovers)


def build(project, *arguments):
    done = subprocess.run(
        [BIN / "dbt", "build", *arguments], cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "Concurrency: 4 threads" in done.stdout
    return json.loads((project / "target" / "run_results.json").read_text())


def test_dbt_predicts_as_python_does_and_then_scores_only_new_rows(tmp_path):
    project = copy_of("dbt", tmp_path)
    first = build(project, "--vars", "until_year: 2008")
    assert sum(result["status"] == "pass" for result in first["results"]) == 7
    second = build(project, "--select", "sighting_species")
    assert "species_error_holds" in str(second) and "model.penguins.species_model" not in str(
        second
    )

    with tabfm_sql.connect(project / "penguins.duckdb", read_only=True) as con:
        runs = con.execute("SELECT DISTINCT year, scored_in_run FROM sighting_species ORDER BY 1")
        earlier, later = (run["metadata"]["invocation_id"] for run in (first, second))
        assert runs.fetchall() == [(2007, earlier), (2008, earlier), (2009, later)]
        stored, direct = con.execute("""
            SELECT list(probability), list(p.predicted_species_probs[s.predicted_species])
            FROM AI_PREDICT('tabfm-mini', identified, sightings, label_col := 'species') p
            LEFT JOIN sighting_species s USING (id)
        """).fetchall()[0]
    np.testing.assert_allclose(stored, direct, atol=1e-4)


def test_the_shop_gets_the_churn_and_the_spend_that_python_predicts(tmp_path):
    project = copy_of("dbt_shop", tmp_path)
    built = build(project, "--vars", "model: linear")
    assert sum(result["status"] == "pass" for result in built["results"]) == 7

    def predicted(value, events, target):
        options = {"key": "customer_id", "time_col": "happened_at", "as_of": "2025-07-01"}
        made = call(
            "AI_PREDICT_NEXT", "linear", "customers", events, **options, target=target, horizon=90
        )
        return f"(SELECT customer_id, {value} FROM {made})"

    with tabfm_sql.connect(project / "shop.duckdb", read_only=True) as con:
        spend = predicted("predicted_target AS expected_spend", "orders", "sum(amount)")
        assert_same_rows(con, "next_spend", spend)
        chance = "predicted_target_probs[true] AS chance_of_churn"
        churn = predicted(chance, ["orders", "tickets"], "count(*) = 0")
        assert_same_rows(con, "(SELECT * EXCLUDE (as_of) FROM churn_risk)", churn)
