"""AI_PREDICT_NEXT, and the other functions on the rows of AI_EXAMPLES, on a generated shop."""

import subprocess

import pytest
from helpers import assert_same_rows, call
from interfaces import BIN, ROOT

import tabfm_sql

SHOP = (ROOT / "examples/dbt_shop/macros/shop_data.sql").read_text()
NEXT = {"key": "customer_id", "time_col": "happened_at", "horizon": 90, "as_of": "2025-07-01"}
CHURN = NEXT | {"target": "count(*) = 0"}
PREDICTED = call("AI_PREDICT_NEXT", "linear", "customers", "orders", **CHURN)
EXAMPLES = call("AI_EXAMPLES", "customers", "orders", **CHURN)


@pytest.fixture(scope="module")
def shop():
    with tabfm_sql.connect() as con:
        con.execute(SHOP).fetchall()
        yield con


@pytest.fixture
def con(shop):
    shop.begin()
    yield shop
    shop.rollback()


def test_every_entity_gets_a_prediction_in_order_with_its_columns(con):
    entities = """
        FROM customers UNION ALL BY NAME SELECT unnest([9999, NULL]) AS customer_id
        ORDER BY hash(customer_id)"""
    made = call("AI_PREDICT_NEXT", "linear", entities, "orders", **CHURN)
    con.execute(f"CREATE TABLE predicted AS FROM {made}")
    own = "(SELECT * EXCLUDE (predicted_target, predicted_target_probs) FROM predicted)"
    assert_same_rows(con, own, f"({entities})")
    assert con.sql("FROM predicted WHERE predicted_target IS NULL").fetchall() == []


def test_a_count_is_regressed_and_its_interval_holds_what_came_next(con):
    options = NEXT | {"target": "count(*)", "coverage": 0.8, "explain": True}
    [(explained, covered, reasons)] = con.sql(f"""
        SELECT 1 - avg((came - predicted_target) ** 2) / var_pop(came),
            avg((came BETWEEN predicted_target_lower AND predicted_target_upper)::INT),
            first(map_keys(predicted_target_reasons))
        FROM {call("AI_PREDICT_NEXT", "linear", "customers", "orders", **options)} JOIN (
            SELECT customer_id,
                count_if(happened_at::DATE - DATE '2025-07-01' BETWEEN 0 AND 89) AS came
            FROM orders GROUP BY ALL
        ) USING (customer_id)""").fetchall()
    assert explained > 0.5 and 0.75 < covered < 0.95
    assert {"orders.amount.sum_90d", "orders.channel.shares", "region"} <= {*reasons}


def test_events_from_as_of_on_change_no_prediction(con, empty_cache):
    expected = con.sql(f"FROM {PREDICTED}").fetchall()
    con.execute("""
        UPDATE orders SET amount = 1e6, channel = 'new' WHERE happened_at >= '2025-07-01';
        DELETE FROM orders WHERE happened_at >= '2025-08-01';
        INSERT INTO orders SELECT 0, customer_id, '2025-07-01', 5, 'web' FROM customers""")
    empty_cache()
    assert con.sql(f"FROM {PREDICTED}").fetchall() == expected


def test_a_model_fitted_on_the_examples_scores_the_same(con):
    con.execute(f"""
        CREATE VIEW examples AS FROM {EXAMPLES};
        CREATE TABLE fitted AS FROM {call("AI_FIT", "linear", "examples", label_col="target")}""")
    scored = call("AI_SCORE", "fitted", f"FROM {EXAMPLES} WHERE is_query")
    columns = "customer_id, joined_on, region, predicted_target, predicted_target_probs"
    assert_same_rows(con, f"(SELECT {columns} FROM {scored})", PREDICTED)


def test_the_examples_are_backtested_forward_and_their_features_ranked(con):
    tested = call("AI_EVALUATE", "linear", f"FROM {EXAMPLES}", label_col="target")
    [(split, auc, warnings)] = con.sql(f"SELECT split, roc_auc, warnings FROM {tested}").fetchall()
    assert (split, warnings) == ("forward by cutoff", []) and 0.8 < auc < 0.95
    ranked = con.sql(
        f"FROM {call('AI_IMPORTANCE', 'linear', f'FROM {EXAMPLES}', label_col='target')}"
    )
    assert "orders.recency_days" in [name for name, *_ in ranked.fetchall()[:3]]


@pytest.mark.parametrize(
    ("value", "is_leak"),
    [
        ("max(happened_at)", True),
        ("strftime(max(happened_at), '%d/%m/%Y')", True),
        ("sum(amount)", True),
        ("if(max(happened_at) < '2025-04-01', 'lapsed', 'active')", True),
        ("min(happened_at)", False),
        ("arg_min(amount, happened_at)", False),
    ],
)
def test_an_entitys_column_that_gives_past_labels_away_is_flagged(con, caplog, value, is_leak):
    entities = f"""
        SELECT customer_id, {value} AS own
        FROM orders WHERE happened_at < '2025-07-01' GROUP BY 1"""
    con.sql(f"FROM {call('AI_EXAMPLES', entities, 'orders', **CHURN)}").fetchall()
    assert ("exclude := ['own']" in caplog.text) == is_leak
    if is_leak:
        caplog.clear()
        mended = con.sql(f"FROM {call('AI_EXAMPLES', entities, 'orders', **CHURN, exclude='own')}")
        assert mended.fetchall() and "own" not in mended.columns and "leak" not in caplog.text


def test_describe_and_explain_read_no_event(con, at_stage):
    stages = []
    at_stage("aggregating the events", lambda: stages.append("aggregated"))
    described = con.execute(f"DESCRIBE FROM {PREDICTED}").fetchall()
    assert described[3][:2] == ("predicted_target", "BOOLEAN")
    assert con.execute(f"EXPLAIN FROM {PREDICTED}").fetchall() and stages == []
    assert con.execute(f"FROM {EXAMPLES}").fetchall() and stages == ["aggregated"]


def test_the_cli_predicts_as_python_does(con):
    select = f"SELECT predicted_target_probs[true] FROM {PREDICTED}"
    done = subprocess.run(
        [BIN / "tabfm-sql", "shell", "-no-init", "-csv", "-noheader"],
        input=f"{SHOP}\n{select};\nFROM {EXAMPLES.replace('count(*) = 0', 'amount')};",
        capture_output=True,
        text=True,
    )
    expected = [chance for (chance,) in con.sql(select).fetchall()]
    assert [*map(float, done.stdout.split())] == pytest.approx(expected, abs=1e-4)
    assert done.stderr.startswith("Invalid Input Error: target must be an aggregate")
