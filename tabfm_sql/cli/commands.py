"""The `tabfm-sql` command. Each subcommand imports what it needs, so the others start quickly."""

from __future__ import annotations

import argparse
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import tabfm_sql
from tabfm_sql.errors import ArgumentError, TabFMError
from tabfm_sql.options import Options
from tabfm_sql.udf.functions import BACKTEST, EVALUATE

_REPORT_OPTIONS = {*EVALUATE.options, *BACKTEST.options}


def _demo(_: argparse.Namespace) -> int:
    from tabfm_sql.cli.demo import run_demo

    run_demo()
    return 0


def _examples(_: argparse.Namespace) -> int:
    from tabfm_sql.cli.examples import copy_examples

    print(copy_examples())
    return 0


def _doctor(_: argparse.Namespace) -> int:
    from tabfm_sql.cli.doctor import run_doctor

    return 0 if run_doctor() else 1


def _pull(args: argparse.Namespace) -> int:
    from tabfm_sql.models.registry import find_model

    model = find_model(args.model)
    weights = None
    for weights in model.pull(args.task, args.accept_license, args.again):
        print(weights)
    if weights is None:
        print(f"{model.name} has nothing to download.", file=sys.stderr)
    return 0


def _shell(args: argparse.Namespace) -> int:
    from tabfm_sql.cli.shell import run_shell

    run_shell(args.arguments)


def _extension(_: argparse.Namespace) -> int:
    from tabfm_sql.extension.build import load_script

    print(load_script())
    return 0


def _translate(args: argparse.Namespace) -> int:
    from tabfm_sql.cli.translate import translate

    print(translate(sys.stdin.read() if args.sql is None else args.sql))
    return 0


def _report(args: argparse.Namespace) -> int:
    if args.output.suffix.lower() not in (".html", ".htm") or not args.output.parent.is_dir():
        raise ArgumentError(
            f"--output must be an .html file in a folder that exists: {args.output}"
        )
    options = {name: value for name, value in vars(args).items() if name in _REPORT_OPTIONS}
    with tabfm_sql.connect(args.database or ":memory:", read_only=bool(args.database)) as con:
        models = [args.model, *args.against]
        tables = args.context_query, args.test_table
        page = tabfm_sql.report(
            con, models, *tables, rows=args.rows, backtest=args.backtest, **options
        )
    page.save(args.output)
    print(args.output)
    return 0


def _add_option_flags(parser: argparse.ArgumentParser) -> None:
    """`--label-col x` for `label_col := 'x'`. Each flag's kind follows the option's annotation."""
    kinds: dict[str, dict[str, Any]] = {
        "tuple[str, ...]": {"nargs": "*", "metavar": "COLUMN"},
        "bool": {"action": "store_true"},
        "int": {"type": int, "metavar": "N"},
        "float": {"type": float, "metavar": "X"},
        "str": {},
    }
    for option in (option for option in fields(Options) if option.name in _REPORT_OPTIONS):
        parser.add_argument(
            "--" + option.name.replace("_", "-"),
            default=argparse.SUPPRESS,
            help=option.metadata["meaning"].replace("`", ""),
            **kinds[str(option.type).removesuffix(" | None")],
        )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tabfm-sql", description="Predictions from DuckDB SQL.")
    parser.add_argument("--version", action="version", version=tabfm_sql.__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="predict on a small real table")
    demo.set_defaults(run=_demo)

    examples = commands.add_parser("examples", help="copy the manual's examples to ./examples")
    examples.set_defaults(run=_examples)

    doctor = commands.add_parser("doctor", help="report the set-up and check the models")
    doctor.set_defaults(run=_doctor)

    pull = commands.add_parser("pull", help="download a model, for use offline")
    pull.add_argument(
        "model",
        help="tabfm, tabfm-1.1, tabfm-1.0, tabpfn, tabicl, kumo, kumo-small, chronos-2 "
        "or hf://owner/repo",
    )
    pull.add_argument(
        "--accept-license", action="store_true", help="accept a non-commercial licence"
    )
    pull.add_argument("--task", choices=["classification", "regression"], help="default: both")
    pull.add_argument("--again", action="store_true", help="replace files that are already here")
    pull.set_defaults(run=_pull)

    # No argument can start with NUL, so every one of them, -help too, is left to duckdb.
    shell = commands.add_parser(
        "shell", help="start the DuckDB CLI with the functions", prefix_chars="\0", add_help=False
    )
    shell.add_argument("arguments", nargs=argparse.REMAINDER)
    shell.set_defaults(run=_shell)

    extension = commands.add_parser(
        "extension", help="print the path of a script that loads the functions into any duckdb"
    )
    extension.set_defaults(run=_extension)

    translate = commands.add_parser("translate", help="turn BigQuery SQL into DuckDB SQL")
    translate.add_argument("sql", nargs="?", help="default: standard input")
    translate.set_defaults(run=_translate)

    report = commands.add_parser("report", help="write an HTML page on how well a model predicts")
    report.add_argument("model", help="such as tabfm-mini")
    report.add_argument("context_query", help="a file, a table of --database, or a SELECT")
    report.add_argument(
        "test_table", nargs="?", help="default: cross-validation. For a backtest, its future"
    )
    report.add_argument("--backtest", action="store_true", help="test forecasts of series")
    report.add_argument("--against", nargs="+", default=[], metavar="MODEL", help="more models")
    report.add_argument("--rows", type=int, default=0, help="example rows to show, with reasons")
    report.add_argument("--database", help="a DuckDB file, which is opened read-only")
    report.add_argument("-o", "--output", type=Path, default=Path("report.html"))
    _add_option_flags(report)
    report.set_defaults(run=_report)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except Exception as error:
        import duckdb

        if not isinstance(error, TabFMError | duckdb.Error):
            raise
        print(f"tabfm-sql: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
