"""AI_IMPUTE."""

import pytest
from cleaning import one, ran_on_any_table
from helpers import assert_same_rows, call, refused

from tabfm_sql.cleaning.sample import Sample
from testkit.messy import order_lines, with_gaps


def impute(source="gappy", model="auto", **options):
    return call("AI_IMPUTE", model, source, **options)


@pytest.fixture
def orders(con):
    con.execute(f"CREATE TABLE truth AS {order_lines(400, products=10)}")
    con.execute(f"CREATE TABLE gappy AS {with_gaps('truth', 0.12)}")
    return con


def assert_only_gaps_changed(con, source, filled):
    """The columns, types and order are the same, and so is each cell that `imputed` leaves out."""
    before, after = con.sql(f"FROM {source}"), con.sql(f"FROM {filled}")
    assert after.columns == [*before.columns, "imputed"] and after.types[:-1] == before.types
    old, new = (con.sql(f"SELECT COLUMNS(*)::VARCHAR FROM {each}") for each in (source, filled))
    names = con.sql(f"SELECT imputed FROM {filled}").fetchall()
    for was, now, (imputed,) in zip(old.fetchall(), new.fetchall(), names, strict=True):
        assert imputed == [n for n, a, b in zip(before.columns, was, now, strict=False) if a != b]
        for name in imputed:
            at = before.columns.index(name)
            assert now[at] is not None and was[at] in (None, "", " ", "n/a", "-", "nan")


def test_gaps_are_filled_from_the_rest_of_their_row(orders, caplog):
    orders.execute(f"CREATE TABLE filled AS FROM {impute()}")
    assert_only_gaps_changed(orders, "gappy", "filled")
    counts = one(orders, "SELECT count(COLUMNS(* EXCLUDE (ordered_on))) FROM filled")
    assert set(counts) == {400}
    assert '"ordered_on" holds dates, and is not filled' in caplog.text
    right, price, total = one(
        orders,
        """SELECT avg((f.department = t.department)::INT) FILTER ('department' IN imputed),
            median(abs(f.price / t.price - 1)) FILTER ('price' IN imputed),
            median(abs(f.total / t.total - 1)) FILTER ('total' IN imputed)
        FROM filled f JOIN truth t USING (id)""",
    )
    assert right > 0.9 and price < 0.1 and total < 0.15


TYPED = {
    "tiny": "(k * 30)::UTINYINT",
    "huge": "(1::HUGEINT << 100) + k",
    "money": "(k * 1.25)::DECIMAL(6, 2)",
    "single": "(k / 4)::FLOAT",
    "flag": "k > 1",
    "size": "['S', 'M', 'L', 'XL'][k + 1]::ENUM('S', 'M', 'L', 'XL')",
    'it\'s "odd"': "['a''b', 'c,d', 'NULL!', '漢'][k + 1]",
    "price_text": "'$' || (k * 500 + 0.5)",
    "day": "DATE '2024-02-27' + k",
    "moment": "TIMESTAMP '2024-01-01 10:00:00' + to_hours(k)",
    "zoned": "TIMESTAMPTZ '2024-01-01 10:00:00+02' + to_hours(k)",
    "opens": "TIME '08:30' + to_hours(k)",
    "wait": "to_minutes(k * 45)",
}


def test_a_filled_cell_has_its_column_s_type(con):
    quoted = {name: '"' + name.replace('"', '""') + '"' for name in TYPED}
    columns = ", ".join(f"{sql} AS {quoted[name]}" for name, sql in TYPED.items())
    con.execute(f"""
        SET TimeZone = 'America/New_York';
        CREATE TABLE truth AS SELECT range AS id, {columns}
        FROM (SELECT range, (hash(range) % 4)::INT AS k FROM range(120));
        CREATE TABLE gappy AS {with_gaps("truth", 0.05)};
        CREATE TABLE filled AS FROM {impute(columns=list(TYPED))}""")
    assert_only_gaps_changed(con, "gappy", "filled")
    assert one(con, "SELECT count(DISTINCT u) FROM filled, unnest(imputed) t(u)") == (len(TYPED),)
    assert con.sql("SELECT * EXCLUDE (imputed) FROM filled EXCEPT FROM truth").fetchall() == []


@pytest.mark.parametrize(
    "cell", ["(k / 10 + 19.99)::FLOAT", "to_milliseconds(k * 200 + 100)", "to_days(k * 3 - 4)"]
)
def test_a_filled_cell_is_written_as_the_others_are(con, cell):
    con.execute(f"""CREATE TABLE gappy AS SELECT (hash(range) % 4)::INT AS k,
        if(range % 13 = 0, NULL, {cell}) AS x FROM range(80)""")
    assert one(con, f"SELECT bool_and(x::TEXT = ({cell})::TEXT) FROM {impute()}") == (True,)


def test_other_cells_are_untouched_bit_for_bit(con):
    con.execute("""
        CREATE TABLE gappy AS SELECT
            ['0.30000000000000004', '-0.0', '5e-324', 'inf', '1e-7', NULL][1 + range % 6]
                ::DOUBLE AS x,
            if(range % 7 = 0, NULL, 9007199254740993 + range % 5) AS n,
            [range, NULL] AS list, {a: nullif(range % 3, 0)} AS parts, 'a\\x00'::BLOB AS bytes
        FROM range(60)""")
    con.execute(f"CREATE TABLE filled AS FROM {impute()}")
    assert_only_gaps_changed(con, "gappy", "filled")
    assert one(con, "SELECT count(x), count(n), count(parts.a) FROM filled") == (60, 60, 40)


def test_an_excluded_column_passes_through(orders):
    filled = impute("SELECT product, department, price FROM gappy", exclude=["price"])
    [(prices,)] = orders.execute("SELECT count(price) FROM gappy").fetchall()
    assert one(orders, f"SELECT count(department), count(price) FROM {filled}") == (400, prices)


def test_columns_names_the_only_ones_to_fill(orders):
    orders.execute(f"CREATE TABLE filled AS FROM {impute(columns=['PRICE', 'ordered_on'])}")
    names = "SELECT list(DISTINCT u ORDER BY u) FROM filled, unnest(imputed) t(u)"
    assert one(orders, names) == (["ordered_on", "price"],)
    assert one(orders, "SELECT count(price), count(ordered_on) FROM filled") == (400, 400)


@pytest.mark.parametrize(
    ("cell", "what"),
    [
        ("range AS customer_id", "a key"),
        ("range % 20 AS customer_id", "a key"),
        ("range + 1000 AS invoice", "a key"),
        ("md5(range::VARCHAR)::UUID AS token", "a key"),
        ("'user' || range % 20 || '@example.com' AS email", "a key"),
        ("'+1555' || 1000000 + range * 7919 AS mobile", "a key"),
        ("100000000 + range * 7919 AS ssn", "a key"),
        ("'The parcel came ' || range || ' days late and was wet' AS remark", "free text"),
    ],
)
def test_keys_and_free_text_are_never_made_up(con, cell, what):
    sql, name = cell.split(" AS ")
    con.execute(f"""CREATE TABLE gappy AS
        SELECT range % 3 AS k, if(range % 7 = 0, NULL, {sql}) AS {name} FROM range(100)""")
    assert one(con, f"SELECT count({name}), max(len(imputed)) FROM {impute()}") == (85, 0)
    refused(con, impute(columns=[name]), name, what, "never made up")


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("SELECT t.* FROM t, range(3)", {}),
        ("SELECT *, i // 3 AS p FROM t", {"partition_by": ["p"]}),
    ],
)
def test_repeated_rows_and_tiny_partitions_do_not_hide_a_key(con, source, options):
    con.execute("""CREATE TABLE t AS SELECT range AS i, nullif(i, i // 9 * 9) + 1000 AS ticket,
        'INV-' || ticket AS invoice, 'Parcel ' || ticket || ' was late' AS remark FROM range(90)""")
    assert one(con, f"SELECT max(len(imputed)) FROM {impute(source, **options)}") == (0,)


def test_an_amount_that_is_named_like_a_key_is_filled(con):
    source = "SELECT (nullif(range, 3) * 1234.567891)::DECIMAL(18, 6) AS card FROM range(30)"
    assert one(con, f"SELECT count(card) FROM {impute(source)}") == (30,)


def test_gaps_that_mean_something_are_filled_only_by_name(con, caplog):
    con.execute("""
        CREATE TABLE gappy AS SELECT ['open', 'paid', 'cancelled'][1 + range % 3] AS status,
            if(status = 'cancelled', DATE '2025-01-01' + range::INT, NULL) AS cancelled_at,
            if(status = 'cancelled', range % 40 + 0.5, NULL) AS refund,
            if(status = 'cancelled', ['late', 'dear'][1 + range % 2], NULL) AS reason,
            if(hash(range) % 4 = 0, 'yes', NULL) AS is_gift,
            if(hash(range, 1) % 8 = 0, NULL, sin(range)) AS x
        FROM range(150)""")
    assert one(con, f"SELECT list_distinct(flatten(list(imputed))) FROM {impute()}") == (["x"],)
    assert '"refund" has its gaps where "status" says so' in caplog.text
    assert "columns := ['refund']" in caplog.text
    assert one(con, f"SELECT count(refund) FROM {impute(columns=['refund'])}") == (150,)


@pytest.mark.parametrize(
    ("others", "rows"),
    [
        ("is_due", 30),
        ("if(is_due, ['A10', 'B20'][1 + i % 2], NULL) AS coupon", 200),
        (", ".join(f"sin(i + {at}) AS c{at}" for at in range(30)) + ", is_due", 300),
    ],
    ids=["short", "absent together", "wide"],
)
def test_gaps_that_mean_something_are_seen_in_any_table(con, others, rows):
    source = f"""SELECT {others}, if(is_due, sin(i), NULL) AS discount
        FROM (SELECT range AS i, hash(range) % 9 = 0 AS is_due FROM range({rows}))"""
    assert one(con, f"SELECT max(len(imputed)) FROM {impute(source)}") == (0,)


def test_blanks_and_nan_are_gaps_but_a_remark_is_not(con):
    con.execute("""
        CREATE TABLE gappy AS SELECT range % 2 AS k,
            CASE range WHEN 0 THEN '' WHEN 1 THEN ' ' ELSE ['a', 'b'][k + 1] END AS word,
            CASE range WHEN 2 THEN 'n/a' WHEN 3 THEN 'on request' ELSE (k * 9 + 0.5)::TEXT END AS n,
            if(range = 4, 'nan'::DOUBLE, k * 2.5) AS x
        FROM range(200)""")
    assert con.sql(f"SELECT word, n, x FROM {impute()} LIMIT 5").fetchall() == [
        ("a", "0.5", 0),
        ("b", "9.5", 2.5),
        ("a", "0.5", 0),
        ("b", "on request", 2.5),
        ("a", "0.5", 0),
    ]


@pytest.mark.parametrize("function", ["AI_IMPUTE", "AI_ANOMALIES"])
def test_a_tiny_partition_does_not_stop_the_others(con, function):
    con.execute("""CREATE TABLE t AS SELECT range < 4 AS is_tiny, range % 4 AS k,
        if(range % 15 = 0, NULL, 'abcd'[k + 1]) AS letter FROM range(40)""")
    cleaned = call(function, "auto", "t", columns=["letter"], partition_by=["is_tiny"])
    assert one(con, f"SELECT count(letter) FROM {cleaned}") == (
        39 if function == "AI_IMPUTE" else 37,
    )


def test_a_partition_learns_only_from_its_own_rows(con):
    con.execute("""
        CREATE TABLE gappy AS SELECT range AS id, ['a', 'b', 'c', NULL][1 + range % 4] AS tenant,
            if(range % 9 = 0 OR tenant = 'c', NULL, tenant || range // 4 % 2) AS code,
            range // 4 % 2 AS k
        FROM range(200)""")
    con.execute(f"CREATE TABLE filled AS FROM {impute(partition_by=['tenant'])}")
    assert_only_gaps_changed(con, "gappy", "filled")
    assert one(con, "SELECT count(code), bool_and(code = tenant || k) FROM filled") == (100, True)


@pytest.mark.parametrize("function", ["AI_IMPUTE", "AI_ANOMALIES"])
def test_the_order_of_rows_and_the_threads_change_nothing(orders, function, empty_cache):
    forwards, backwards = (
        call(function, "auto", source, columns=["price", "channel"], max_context=150)
        for source in ("gappy", "FROM gappy ORDER BY id DESC")
    )
    orders.execute(f"CREATE TABLE first AS FROM {forwards}; SET threads = 1")
    empty_cache()
    assert_same_rows(orders, f"(FROM {backwards} ORDER BY id)", "first")


def test_a_long_table_is_learnt_from_a_sample_and_streamed_in_order(con, monkeypatch):
    sizes, read = [], Sample.read
    monkeypatch.setattr(Sample, "read", lambda s, f: sizes.append(f.rows) or read(s, f))
    con.execute("""CREATE TABLE gappy AS SELECT range AS id, range % 5 AS k,
        if(range % 11 = 0, NULL, 10 * k) AS y FROM range(150000)""")
    con.execute(f"CREATE TABLE filled AS FROM {impute(max_context=300)}")
    assert one(con, "SELECT count(y), bool_and(y = 10 * k AND id = rowid) FROM filled") == (
        150000,
        True,
    )
    assert sizes[0] < 60000 and max(sizes[1:]) <= 2048


@pytest.mark.parametrize("model", ["tabfm-mini", "lightgbm"])
def test_other_models_fill_too(orders, model):
    filled = impute("SELECT id, product, department FROM gappy", model, columns=["department"])
    assert one(
        orders,
        f"""SELECT avg((f.department = t.department)::INT) FROM {filled} f JOIN truth t USING (id)
        WHERE len(imputed) > 0 AND f.product IS NOT NULL""",
    ) == (1,)


def test_it_is_ordinary_sql(orders, monkeypatch):
    few = impute("few", columns=["department"])
    orders.execute(f"CREATE VIEW v AS WITH few AS (FROM gappy LIMIT 50) FROM {few}")
    assert one(orders, "SELECT count(department) FROM v") == (50,)
    judged = call("AI_ANOMALIES", "auto", "v", columns=["price"])
    assert one(orders, f"SELECT count(*) FROM {judged}") == (50,)
    assert one(orders, f"SELECT count(*) FROM {impute('FROM gappy LIMIT 0')}") == (0,)
    monkeypatch.delattr(Sample, "fit")
    assert len(orders.sql(f"DESCRIBE FROM {impute()}").fetchall()) == 11


def test_bad_input_is_refused_with_its_cause(orders):
    refused(orders, impute(columns=["prise"]), "prise", "price")
    refused(orders, impute(columns=[]), "columns is an empty list")
    refused(orders, impute(columns=["channel"], partition_by=["channel"]), "partition_by")
    refused(orders, impute("SELECT *, 1 AS imputed FROM gappy"), "imputed")
    refused(orders, impute("SELECT *, [id] AS l FROM gappy", columns=["l"]), "cannot be predicted")
    zoned = "SELECT *, '10:00:00+02'::TIMETZ + to_hours(id % 3) AS opens FROM gappy"
    refused(orders, impute(zoned, columns=["opens"]), "Cast it to TIME")
    wide = ", ".join(f"range + {at} AS c{at}" for at in range(501))
    refused(orders, impute(f"SELECT {wide} FROM range(3)"), "501 columns", "features :=")


@pytest.mark.parametrize("seed", range(16))
def test_any_table_comes_back_with_only_its_gaps_changed(con, seed):
    if ran_on_any_table(con, "AI_IMPUTE", seed):
        assert_only_gaps_changed(con, "t", "result")
