"""AI_HELP knows every function and option, and its examples bind."""

from dataclasses import fields

from helpers import refused

from tabfm_sql.options import Options
from tabfm_sql.udf.functions import FUNCTIONS


def about(con, topic):
    return con.execute("FROM AI_HELP(?)", [topic]).fetchall()


def test_every_function_has_a_meaning_and_an_example_that_binds(con):
    con.execute("""
        CREATE TABLE history AS
        SELECT range AS id, range % 7 AS age, age > 3 AS churned FROM range(40);
        CREATE TABLE customers AS SELECT id, age FROM history;
        CREATE TABLE orders (id BIGINT, day DATE);
        CREATE TABLE sales (store TEXT, day DATE, units INT);
        CREATE TABLE churn_model AS FROM AI_FIT('linear', 'history', label_col := 'churned')""")
    listed = con.sql("FROM AI_HELP()").fetchall()
    assert [name.partition("(")[0] for name, _, meaning in listed if meaning] == [*FUNCTIONS]
    for name, function in FUNCTIONS.items():
        _, (_, _, example), *options = about(con, name.lower())
        assert con.execute(f"DESCRIBE {example}").fetchall()
        assert {option for option, _, _ in options} >= {*function.options}


def test_an_option_gives_its_default_and_its_functions_in_plain_text(con):
    assert about(con, " DISTILL") == [
        ("distill", "false", "Store a small, fast student of the model in its place. For AI_FIT")
    ]
    assert ("coverage", "0.8") in [row[:2] for row in about(con, "AI_FORECAST")]
    for option in fields(Options):
        [(_, _, meaning)] = about(con, option.name)
        assert "`" not in meaning and "](" not in meaning


def test_a_word_is_searched_for(con):
    assert [row[0] for row in about(con, "churn")] == ["AI_PREDICT_NEXT(model, entities, events)"]
    assert about(con, None) == about(con, "")
    refused(con, "AI_HELP('AI_PERDICT')", 'Did you mean "AI_PREDICT"?')
