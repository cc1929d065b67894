"""The manual's SQL runs, and its reference matches the code."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
from interfaces import TABLES

import tabfm_sql
from tabfm_sql import cli
from tabfm_sql.cli.commands import build_parser
from tabfm_sql.demo import PENGUINS
from tabfm_sql.options import Options, sql_value
from tabfm_sql.udf.functions import FUNCTIONS
from testkit import manual

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def options_table():
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for option in fields(Options):
        takers = [name for name, each in FUNCTIONS.items() if option.name in each.options]
        only = f" ({', '.join(f'`{name}`' for name in takers)})" if len(takers) < 5 else ""
        default = "" if option.default is None else f"`{sql_value(option.default)}`"
        lines.append(f"| `{option.name}` | {default} | {option.metadata['meaning']}{only} |")
    return "\n".join(lines)


# For each page, what holds for the result of each of its statements.
ON_PENGUINS = {
    "docs/auto.md": [
        "count(*) = 86 AND avg((predicted_sex = sex)::INT) > 0.85",
        "count(*) = 4 AND sum(weight) BETWEEN 0.8 AND 1.3 AND max(error) < ln(2)",
        "list(model) = ['tabfm-mini', 'catboost', 'gaussian process']",
    ],
    "docs/evaluation.md": [
        "bool_and(accuracy > 0.85 AND by_guessing < 0.55)",
        "min(lift) > 0.99 AND max(recall) > 0.9 AND arg_max(precision, threshold) > 0.9",
        "avg((body_mass_g BETWEEN predicted_body_mass_g_lower AND predicted_body_mass_g_upper)"
        "::INT) BETWEEN 0.83 AND 0.97",
        "avg((sex IN predicted_sex_set)::INT) > 0.9 AND avg(len(predicted_sex_set)) < 1.4",
        "avg((body_mass_g <= predicted_body_mass_g_quantiles[0.9])::INT) BETWEEN 0.83 AND 0.97",
        "arg_max(feature, importance) = 'bill_length_mm' AND count(*) = 7",
        "bool_and(predicted_species = 'Adelie' AND cardinality(predicted_species_reasons) = 7)",
    ],
    "docs/groups-and-time.md": [
        "bool_and(split = 'grouped by id' AND accuracy > 0.8 AND of_known > accuracy)",
        "bool_and(split = 'forward by year' AND rows = 230 AND log_loss < 0.4)",
    ],
    "docs/inputs.md": [
        "list(role) = ['left out', 'label', 'category', 'number', 'number', 'number', 'number', "
        "'category', 'number']"
    ],
    "docs/models.md": [],
    "docs/reference.md": [
        "count(*) = 11 AND bool_and(predicted_bill_depth_mm BETWEEN 13 AND 21.5)"
    ],
}


@pytest.mark.parametrize("page", ON_PENGUINS)
def test_the_examples_on_penguins_give_what_the_page_says(con, page, tmp_path, monkeypatch):
    con.execute(f"""
        CREATE TABLE penguins AS FROM '{PENGUINS}';
        CREATE TABLE known AS FROM penguins WHERE id % 4 <> 0;
        CREATE TABLE held_back AS FROM penguins WHERE id % 4 = 0""")
    statements = [each.query for sql in blocks(page, "sql") for each in con.extract_statements(sql)]
    for sql, holds in zip(statements, ON_PENGUINS[page], strict=True):
        con.sql(sql).create("result")
        result = con.table("result")
        assert result.aggregate(holds).fetchall() == [(True,)], f"{holds}\n{result}"
        con.execute("DROP TABLE result")
    monkeypatch.chdir(tmp_path)
    for code in blocks(page, "python"):
        exec(code, {"con": con, "tabfm_sql": tabfm_sql})


@pytest.mark.parametrize(
    "page", [page for page in PAGES if manual.MARK in page.read_text()], ids=lambda page: page.name
)
def test_the_results_that_a_page_shows_are_those_of_its_sql(page):
    found = list(manual.results(page.read_text()))
    assert len(found) == page.read_text().count(f"\n{manual.MARK}\n")
    for block, result in found:
        assert manual.agree(block[2], result), f"{block[2]}\n{result}\n{manual.__doc__}"


def test_the_page_on_fitted_tables_scores_and_distils(con, monkeypatch):
    monkeypatch.setattr("tabfm_sql.models.distillation.distill.EFFORTS", (0.02, 0.02))
    con.execute(TABLES)
    sql = "".join(blocks("docs/fitted.md", "sql"))
    _, scored, about, student = (con.execute(s).fetchall() for s in sql.split(";")[:-1])
    assert sum(sex in classes for _, sex, _, classes in scored) > 0.8 * len(scored)
    assert [(row[2], row[4]) for row in about] == [("log_loss", True)]
    assert [(row[0], row[2]) for row in student] == [(True, False)]


def test_the_ledger_example_beats_the_usual_code_and_replays(con):
    con.execute((ROOT / "examples/ledger_data.sql").read_text())
    [(_, codes, ours, lookup)] = con.execute((ROOT / "examples/ledger.sql").read_text()).fetchall()
    assert codes > 100 and ours > lookup + 0.3
    results = [con.execute(sql).fetchall() for sql in blocks("docs/context.md", "sql")]
    assert results[0] == [("stratified", 500, 4000)] and results[-1] == [(True,)]


def test_the_demo_predicts_a_species_and_a_mass(capsys):
    assert cli.main(["demo"]) == 0
    shown = capsys.readouterr().out
    assert "Gorman" in shown and "Chinstrap" in shown and "mean_error_g" in shown


def test_the_reference_has_every_function_option_and_command():
    reference = (ROOT / "docs/reference.md").read_text()
    assert options_table() in reference, options_table()
    commands = re.findall(r"(?m)^    (\w+)", build_parser().format_help())
    assert len(commands) > 5
    assert [name for name in [*FUNCTIONS, *commands] if f"`{name}" not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
