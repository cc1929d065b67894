"""AI_EXAMPLES: its labels and features are right, and come from no later event."""

import random
from collections import Counter
from datetime import datetime, timedelta

import pandas as pd
import pytest
from helpers import call, refused

from testkit.calls import store

START, AS_OF = datetime(2024, 1, 1), datetime(2024, 5, 31)
OPTIONS = {"key": "who", "time_col": "t", "target": "sum(amount)", "horizon": 28}
DATED = "SELECT * REPLACE (t::DATE AS t) FROM events"
OF_OTHERS = "SELECT * REPLACE (who + 100 AS who) FROM events"


def examples(entities="people", events="events", **options):
    given = OPTIONS | {"as_of": str(AS_OF)} | options
    return call(
        "AI_EXAMPLES", entities, events, **{k: v for k, v in given.items() if v is not None}
    )


def rows(con, relation):
    return con.sql(f"FROM {relation}").to_arrow_table().to_pylist(maps_as_pydicts="strict")


def random_events(seed, count=300, start=START, days=200):
    """Half are at midnight, so many tie, and some lie right on a cutoff. Nobody is 12 or 13."""
    rng = random.Random(seed)
    return pd.DataFrame(
        {
            "who": rng.choice([0, 0, 0, 0, 1, 1, 2, rng.randrange(12)]),
            "t": start + timedelta(rng.randrange(days), rng.choice([0, rng.randrange(86_400)])),
            "amount": rng.choice([None, rng.uniform(-5, 5), rng.uniform(0, 1e6)]),
            "kind": rng.choice([None, "a", "b", "it's"]),
        }
        for _ in range(count)
    )


@pytest.fixture
def con(con):
    con.execute("CREATE TABLE people AS SELECT 13 - range AS who FROM range(14)")
    store(con, events=random_events(0))
    return con


def by_hand(own, cutoff):
    """Some features of each kind, from one entity's events."""
    past = own[own.t < cutoff]
    ago = (cutoff - past.t) / timedelta(1)
    last, long, kinds = past[ago <= 28], past[ago <= 84], Counter(past.kind.dropna())
    return {
        "recency_days": ago.min(),
        "age_days": ago.max(),
        "count": len(past),
        "count_7d": (ago <= 7).sum(),
        "count_28d": len(last),
        "count_trend": len(last) / len(long) if len(long) else None,
        "active_days_84d": long.t.dt.date.nunique(),
        "amount.sum_28d": last.amount.sum(),
        "amount.sum_84d": long.amount.sum(),
        "amount.mean": past.amount.mean(),
        "amount.min": past.amount.min(),
        "amount.max": past.amount.max(),
        "kind.shares": {kind: n / kinds.total() for kind, n in kinds.items()} or None,
    }


def test_labels_and_features_are_those_worked_out_by_hand(con):
    events, found = random_events(0), rows(con, examples())
    cutoffs = [AS_OF - timedelta(28 * step) for step in (4, 3, 2, 1, 0)]
    first = events.groupby("who").t.min()
    assert [(row["cutoff"], row["who"]) for row in found] == [
        (cutoff, who)
        for cutoff in cutoffs
        for who in range(13, -1, -1)
        if cutoff == AS_OF or first.get(who, AS_OF) < cutoff
    ]
    for row in found:
        own, cutoff = events[events.who == row["who"]], row["cutoff"]
        label = own.amount[own.t.between(cutoff, cutoff + timedelta(28), "left")].sum()
        assert row["is_query"] == (cutoff == AS_OF)
        assert row["target"] == (None if row["is_query"] else pytest.approx(label))
        for name, value in by_hand(own, cutoff).items():
            assert row[f"events.{name}"] == (None if pd.isna(value) else pytest.approx(value)), name
        for name in ("amount", "kind"):
            past = own[own.t < cutoff].dropna(subset=name)
            assert row[f"events.{name}.last"] in ({*past[name][past.t == past.t.max()]} or {None})


@pytest.mark.parametrize(
    ("seed", "horizon", "target"),
    [
        (1, 28, "stddev(amount)"),
        (2, "1 month", "avg(amount) FILTER (kind = 'a')"),
        (3, 1.5, "first(kind)"),
    ],
)
def test_events_from_as_of_on_and_the_order_of_events_change_nothing(con, seed, horizon, target):
    events, other = random_events(seed), random_events(seed + 10, 50)
    made = examples(events=["events", "other"], horizon=horizon, target=target)
    store(con, events=events, other=other)
    expected = rows(con, made)
    assert len(expected) > 20

    def deleted(table):
        return table[table.t < AS_OF]

    def replaced(table):
        later = random_events(seed, 1000, AS_OF, 3).assign(kind=lambda e: e.index.astype(str))
        return pd.concat([deleted(table), later]).sample(frac=1, random_state=seed)

    for change in (deleted, replaced):
        store(con, events=change(events), other=change(other))
        assert rows(con, made) == expected


def test_features_come_only_from_before_their_own_cutoff(con):
    cutoff = AS_OF - timedelta(56)
    made = f"(SELECT * EXCLUDE (target) FROM {examples()} WHERE cutoff <= '{cutoff}')"
    expected = rows(con, made)
    con.execute(f"UPDATE events SET amount = 7, kind = 'b', who = 3 WHERE t >= '{cutoff}'")
    assert len(expected) > 10 and rows(con, made) == expected


def test_threads_change_no_bit_and_little_memory_is_enough(con, tmp_path):
    con.execute(f"""
        CREATE OR REPLACE TABLE events AS
        SELECT range % 14 AS who, DATE '2024-01-01' + (range % 151)::INT AS t,
            exp(12 * sin(range)) AS amount, cos(range)::FLOAT AS weight,
            'kind ' || range % 17 AS kind
        FROM range(400000);
        SET temp_directory = '{tmp_path}'; SET threads = 4""")
    made = examples(target="sum(amount) + avg(weight)")
    expected = rows(con, made)
    con.execute("SET threads = 1; SET memory_limit = '80MB'")
    assert rows(con, made) == expected


def test_without_as_of_it_is_the_end_of_the_events(con):
    def as_of(events):
        made = examples(events=events, as_of=None)
        return con.sql(f'SELECT max(cutoff), sum("events.count") FILTER (is_query) FROM {made}')

    [(last,)] = con.sql("SELECT max(t) FROM events WHERE t <> t::DATE").fetchall()
    timed = f"FROM events WHERE t <= '{last}'"
    assert as_of(timed).fetchall() == [(last + timedelta(microseconds=1), len(con.sql(timed)))]
    [(day,)] = con.sql("SELECT max(t)::DATE + INTERVAL 1 DAY FROM events").fetchall()
    assert as_of(DATED).fetchall() == [(day, 300)]
    # With a cutoff at noon, an event that has only a date could be from that afternoon.
    dated = f"{DATED} WHERE t < '2024-06-01'"
    assert as_of([timed, dated]).fetchall()[0][0] == datetime(*last.timetuple()[:3]) + timedelta(1)


def test_a_horizon_of_months_follows_the_calendar(con):
    con.execute("""
        CREATE TABLE daily AS
        SELECT 0 AS who, DATE '2024-01-01' + range::INT AS t FROM range(200)""")
    found = rows(con, examples("SELECT 0 AS who", "daily", target="count(*)", horizon="1 month"))
    assert [(f"{row['cutoff']:%m-%d}", row["target"], row["daily.count"]) for row in found] == [
        ("02-29", 29, 59), ("03-31", 30, 90), ("04-30", 30, 120), ("05-31", None, 151),
    ]  # fmt: skip


def test_counts_and_sums_of_no_events_are_zero_and_other_nulls_get_a_notice(con, caplog):
    def targets(target):
        caplog.clear()
        return [row["target"] for row in rows(con, examples(target=target)) if not row["is_query"]]

    for target in ("count(*)", "count_if(amount > 0)", "sum(amount) FILTER (kind = 'a')"):
        found = targets(target)
        assert 0 in found and {*map(type, found)} == {float} and "is NULL" not in caplog.text
    for target in ("max(amount)", "sum(amount) / count(*) > 5", "regr_slope(amount, epoch(t))"):
        found = targets(target)
        assert f"target is NULL in {found.count(None)} of {len(found)} examples" in caplog.text
        assert not any(each != each for each in found)
    assert targets("percentile_cont(0.5) WITHIN GROUP (ORDER BY amount)") == pytest.approx(
        targets("median(amount)")
    )


def test_events_may_join_lookups_and_have_odd_names_and_their_own_time_col(con):
    con.execute("""
        CREATE TABLE kinds AS FROM (VALUES ('a', 2), ('b', 3), ('it''s', 4)) k(kind, "o'k"". \\1");
        CREATE TABLE "Page views" AS
        SELECT who AS WHO, t AS "seen ""at", 1 AS period FROM events""")
    events = ["FROM events LEFT JOIN kinds USING (kind)", '"Page views"', "events"]
    made = examples(events=events, time_col=["t", 'seen "at', "T"])
    for row in rows(con, made):
        assert row["events.count"] == row["page_views.period.sum"] == row["events_2.count"]
        assert row["events.o'k\". \\1.max"] in (2, 3, 4, None)


def test_files_frames_ctes_and_parameters_give_what_tables_do(con, tmp_path):
    con.execute(
        f"UPDATE events SET amount = round(amount, 2); COPY events TO '{tmp_path}/events.csv'"
    )
    expected = rows(con, examples())
    con.register("frame", con.table("people").df())
    assert rows(con, examples("frame", f"{tmp_path}/events.csv")) == expected
    made = examples("picked", as_of="?").replace("'?'", "?")
    found = con.execute(f"WITH picked AS (FROM people) FROM {made}", [AS_OF]).fetchall()
    assert found == [tuple(row.values()) for row in expected]


def test_times_with_a_zone_are_read_on_the_sessions_clock(con):
    expected = rows(con, examples())
    con.execute("SET TimeZone = 'Asia/Tokyo'")
    zoned = "SELECT * REPLACE (t::TIMESTAMPTZ AS t) FROM events"
    assert rows(con, examples(events=zoned, as_of="2024-05-30 15:00:00+00")) == expected


def test_other_functions_need_no_option_but_the_label(con):
    con.execute(f"""
        CREATE TABLE made AS
        SELECT who, cutoff::DATE AS cutoff, target, "events.recency_days", "events.count"
        FROM {examples()}""")

    def tested(**options):
        return call("AI_EVALUATE", "linear", "made", label_col="target", **options)

    in_full = {"time_col": "cutoff", "horizon": 28, "exclude": "who", "group_by": []}
    expected, *others = (
        con.sql(f"SELECT split, rows, mean_squared_error FROM {tested(**options)}").fetchall()
        for options in (in_full, {}, {"time_col": "cutoff"})
    )
    assert others == [expected, expected]
    refused(con, tested(features=["events.count"]), "time_col := 'cutoff'")
    refused(con, tested(time_col="cutoff", as_of="2024-05-01"), "give the horizon")


@pytest.mark.parametrize(
    ("options", "notice"),
    [
        ({}, "4 entities have no event before as_of"),
        ({"as_of": "2024-12-01"}, "long before as_of"),
        (
            {"events": "FROM events, range(50) WHERE t < '2024-05-29'", "horizon": 7},
            "long before as_of",
        ),
        ({"as_of": "2024-05-31 12:00", "events": ["events", DATED]}, "have only a date"),
        ({"events": ["events", OF_OTHERS]}, "events_2 has no event of any entity"),
        ({"events": "SELECT *, '$' || amount AS price FROM events"}, "events.price is text"),
    ],
)
def test_doubtful_data_gets_a_notice(con, caplog, options, notice):
    assert rows(con, examples(**options)) and notice in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"key": None}, ["key is missing"]),
        ({"horizon": None}, ["horizon is missing"]),
        ({"key": "whom"}, ["'whom'", "not a column of the relation of entities", '"who"']),
        ({"events": "SELECT t, amount FROM events"}, ["'who'", "not a column of the event table"]),
        ({"entities": "SELECT 'p' || who AS who FROM people"}, ["BIGINT", "VARCHAR in entities"]),
        ({"time_col": "when"}, ["'when'", "not a column of the event table events"]),
        ({"time_col": "amount"}, ['"amount" is DOUBLE', "a date or a timestamp"]),
        ({"time_col": "kind"}, ['"kind" is VARCHAR', "strptime"]),
        ({"time_col": ["t", "t"]}, ["one for each of events"]),
        ({"entities": "FROM people UNION ALL SELECT 5"}, ['several rows with "who" = 5']),
        ({"entities": "SELECT *, 1 AS Target FROM people"}, ['column "Target"']),
        ({"entities": "SELECT 99 AS who"}, ["No entity has an event"]),
        ({"events": [OF_OTHERS, "events"]}, ["events has no event of any entity", '"who"']),
        ({"horizon": 76}, ["shorter than two horizons of 76d"]),
        ({"horizon": "1 month 1 day"}, ["whole months"]),
        ({"as_of": "2020-01-01"}, ["no event with a time before as_of"]),
        ({"as_of": 2024}, ["a date or a timestamp"]),
        ({"target": "amount"}, ['"amount" outside of any aggregate']),
        ({"target": "1 + 1"}, ["must be an aggregate", "has none"]),
        ({"target": "sum(amount) OVER ()"}, ["must be an aggregate"]),
        ({"target": "count(*) WHERE amount > 0"}, ["one expression", "FILTER"]),
        ({"target": "count(*); DROP TABLE people"}, ["not valid SQL"]),
        ({"target": "max(amount) FILTER (false)"}, ["NULL in all"]),
        ({"events": ["events"] * 11}, ["the limit is 10"]),
    ],
)
def test_bad_input_is_refused_with_its_cause(con, options, words):
    refused(con, examples(**options), *words)


def test_intervals_need_three_horizons(con):
    options = OPTIONS | {"horizon": 80, "coverage": 0.8}
    refused(con, call("AI_PREDICT_NEXT", "linear", "people", "events", **options), "three horizons")
