"""`tabfm-sql shell` and `tabfm-sql extension`, with the real duckdb binary."""

import json
import re
import subprocess
import sys

import duckdb
import pytest
from interfaces import (
    BIN,
    ENDLESS,
    PREDICT,
    TABLES,
    assert_as_python,
    in_terminal,
    sql_blocks,
)

import tabfm_sql
from tabfm_sql import cli
from tabfm_sql.cli.shell import DUCKDB, WITH_VALUE
from tabfm_sql.names import quote_text

UNSIGNED = "SELECT current_setting('allow_unsigned_extensions')"
MINI = "SELECT name FROM AI_MODELS() LIMIT 1"
BARE = ("-csv", "-noheader")


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """Its name would break a path that was put into SQL, C or a dot command as it is."""
    home = tmp_path / 'it\'s "é" \\n $HOME'
    home.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TABFM_SQL_HOME", str(tmp_path / "tabfm's files"))
    monkeypatch.setenv("DUCKDB_AGENT_MODE", "0")
    return home


def run(*command, stdin=""):
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


def shell(*arguments, stdin=""):
    return run(BIN / "tabfm-sql", "shell", *arguments, stdin=stdin)


def lines(done):
    errors = [line for line in done.stderr.splitlines() if "it is a leak" not in line]
    assert (done.returncode, errors) == (0, [])
    return done.stdout.splitlines()


def test_a_piped_script_predicts_as_python_does_and_leaves_only_its_own_writes(tmp_path):
    types = """
        WITH t AS (
            SELECT range::HUGEINT AS h, DATE '2020-01-01' + nullif(range, 3)::INT AS d,
                [range, 1]::INT[2] AS a, (range % 2)::TEXT::ENUM('0', '1') AS e, range > 9 AS label
            FROM range(20)
        )
        SELECT predicted_label_probs[true] FROM AI_PREDICT('tabfm-mini', t, 'FROM t WHERE h = 3')
    """
    script = f"{TABLES}{PREDICT};{types};\n.mode trash\n" + "".join(sql_blocks("cli.md"))
    *probabilities, of_types = lines(shell("my.db", *BARE, stdin=script))
    assert_as_python(probabilities)
    with tabfm_sql.connect() as con:
        assert float(of_types) == pytest.approx(con.execute(types).fetchall()[0][0], abs=1e-4)
    assert [path.name for path in tmp_path.glob("my.db*")] == ["my.db"]
    with duckdb.connect("my.db") as con:
        assert con.execute("SELECT count(*) FROM known").fetchall() == [(258,)]
        assert con.execute("FROM duckdb_functions() WHERE NOT internal").fetchall() == []


@pytest.mark.parametrize("flags", [(), ("-readonly",)])
def test_the_database_file_is_left_unchanged(tmp_path, flags):
    run(DUCKDB, "my.db", TABLES)
    before = (tmp_path / "my.db").read_bytes()
    describe = "DESCRIBE FROM AI.PREDICT(known, held_back, label_col => 'sex')"
    assert "predicted_sex_probs" in lines(shell(*flags, "my.db", *BARE, "-c", describe))[-1]
    assert (tmp_path / "my.db").read_bytes() == before


def test_an_error_is_sql_s_own_and_sets_the_exit_code():
    done = shell(*BARE, stdin="FROM AI_PREDICT('nope', 'a', 'b');\nSELECT 7;\n")
    assert (done.returncode, done.stdout) == (1, "7\n")
    assert done.stderr.startswith("Invalid Input Error: Model 'nope' is not a known name")


def test_a_bug_in_a_udf_is_an_error_and_not_a_crash():
    done = shell(*BARE, stdin="SELECT tabfm_plan(1);\n.exit 3\n")
    assert done.returncode == 3
    assert "Python exception in tabfm_plan: TypeError" in done.stderr


def test_unsigned_extensions_are_off_unless_the_user_asks():
    assert lines(shell(*BARE, "-c", UNSIGNED)) == ["false"]
    assert lines(shell(*BARE, "--unsigned", "-c", UNSIGNED)) == ["true"]


def test_the_users_init_file_runs_and_can_call_the_functions(home):
    (home / ".duckdbrc").write_text(f".mode jsonlines\nCREATE TEMP TABLE t AS {MINI};")
    (home / "other.sql").write_text(".mode line")
    assert json.loads(shell("-c", "FROM t").stdout) == {"name": "tabfm-mini"}
    assert shell("-init", home / "other.sql", "-c", MINI).stdout.strip() == "name = tabfm-mini"
    assert "│ tabfm-mini │" in shell("-no-init", "-c", MINI).stdout
    assert shell("-init", "missing.sql", "-c", MINI).returncode == 1


def test_a_value_that_looks_like_an_option_stays_a_value():
    assert lines(shell(*BARE, "-nullvalue", "-safe", "-c", "SELECT NULL")) == ["-safe"]
    usage = re.sub(r"\x1b\[\d+m", "", shell("-help").stdout)
    assert set(re.findall(r"(?m)^  -(\S+) [A-Z]", usage)) == WITH_VALUE


def test_safe_mode_has_the_functions_but_reads_no_model_path(tmp_path):
    folder = f"FROM AI_PREDICT({quote_text(str(tmp_path))}, 'a', 'b')"
    done = shell("-safe", *BARE, stdin=f"{MINI};\n{folder};\n.system echo no\n")
    assert done.stdout == "tabfm-mini\n"
    assert "enable_external_access is off" in done.stderr


def test_a_database_named_ai_keeps_its_name():
    macros = "FROM duckdb_functions() WHERE database_name = 'ai'"
    sql = f"CREATE TABLE ai.t AS {MINI}; FROM ai.t; {macros}"
    assert lines(shell("ai.db", *BARE, "-c", sql)) == ["tabfm-mini"]


def test_another_duckdb_loads_the_script_and_again_after_open():
    (script,) = lines(run(BIN / "tabfm-sql", "extension"))
    commands = f'{MINI};\n.open other.db\n.read "{script}"\n{MINI};\n{UNSIGNED};\n'
    done = run(DUCKDB, "-unsigned", "-init", script, *BARE, stdin=commands)
    assert done.stdout.split() == ["tabfm-mini", "tabfm-mini", "false"], done.stderr


def test_a_terminal_shows_progress_and_ctrl_c_leaves_the_shell_usable():
    with in_terminal(BIN / "tabfm-sql", "shell", *BARE) as terminal:
        terminal.expect_exact("FROM AI_HELP();")
        terminal.expect("D ")
        terminal.sendline("SELECT 'bar ' || current_setting('enable_progress_bar');")
        terminal.expect("bar false")
        terminal.sendline(f"{ENDLESS};")
        terminal.expect(r"tabfm-sql: encoding the context \(\d+ s\)")
        terminal.sendintr()
        terminal.expect("D ")
        terminal.sendline(f"SELECT upper(name) FROM ({MINI});")
        terminal.expect("TABFM-MINI")


def test_the_launcher_imports_neither_duckdb_nor_arrow():
    code = "import sys, tabfm_sql.cli, tabfm_sql.cli.shell; print(*sys.modules)"
    assert not {"duckdb", "pyarrow", "torch"} & set(run(sys.executable, "-c", code).stdout.split())


def test_without_a_compiler_it_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    done = shell()
    assert done.returncode == 1
    assert "apt install gcc" in done.stderr


def test_without_libpython_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr("find_libpython.find_libpython", lambda: None)
    assert cli.main(["extension"]) == 1
    assert "apt install libpython3." in capsys.readouterr().err


def test_every_function_reads_awkward_columns_and_refuses_as_python_does(con):
    table = """
        SET TimeZone = 'Asia/Tokyo';
        CREATE TABLE t AS SELECT range AS id, uuid() AS token, range % 2 AS tenant,
            (range::UHUGEINT << 100) AS huge, (range / 8)::DECIMAL(5, 2) AS amount,
            to_timestamp(range * 1e6) AS seen, to_days(range::INT) AS wait,
            format('${:,.2f}', range * 99.5::DOUBLE) AS price, 'memo no ' || range AS memo,
            strftime(DATE '2024-01-01' + range::INT, '%d %b %Y') AS written,
            {'at': [range, 1]::FLOAT[2], 'city': ['Köln', NULL, ' köln'][1 + range % 3]} AS place,
            ('c' || range // 5) AS label
        FROM range(60);"""
    queries = [
        "SELECT list((column_name, role, detail)) FROM AI_FEATURES(t)",
        """SELECT list((predicted_label_set, predicted_label_provenance.support_rows,
               round(predicted_label_reasons['amount'], 3)))
           FROM AI_PREDICT('tabfm-mini', t, 'FROM t LIMIT 1', n_ensembles := 1, coverage := 0.8,
               explain := true, provenance := true)""",
        """SELECT list((partition, rows, round(r2_score, 3))) FROM AI_EVALUATE('tabfm-mini', t,
               label_col := 'amount', partition_by := 'tenant', time_col := 'seen', folds := 2,
               n_ensembles := 1)""",
        "SELECT list(feature) FROM AI_IMPORTANCE('tabfm-mini', t, features := ['huge', 'tenant'])",
        "SELECT list((id, huge, place, _support_group)) FROM AI_SUPPORT('tabfm-mini', t)",
    ]
    queries = [f"SELECT to_json(answer)::VARCHAR FROM ({sql}) t(answer);" for sql in queries]
    unreadable = "FROM AI_PREDICT('tabfm-mini', 'SELECT [id] AS ids, label FROM t', t);"
    done = shell("-list", "-noheader", stdin="\n".join([table, *queries, unreadable]))
    con.execute(table)
    expected = [json.loads(con.execute(sql).fetchall()[0][0]) for sql in queries]
    assert [json.loads(line) for line in done.stdout.splitlines()] == expected
    assert "Write exclude := ['ids']" in done.stderr and "Python" not in done.stderr


def test_the_examples_are_copied_once_and_never_over_a_users_files(tmp_path, capsys):
    assert cli.main(["examples"]) == 0
    penguins = tmp_path / "examples/penguins.csv"
    assert not penguins.is_symlink() and len(duckdb.read_csv(penguins)) == 344
    assert (tmp_path / "examples/dbt/profiles.yml").exists()
    penguins.write_text("mine")
    assert cli.main(["examples"]) == 1
    assert "exists already" in capsys.readouterr().err and penguins.read_text() == "mine"
