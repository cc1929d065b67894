"""The `tabfm-sql` command. Each subcommand imports what it needs, so the others start quickly."""

from __future__ import annotations

import argparse
import sys

import tabfm_sql
from tabfm_sql.errors import TabFMError


def _demo(_: argparse.Namespace) -> int:
    from tabfm_sql.demo import run_demo

    run_demo()
    return 0


def _doctor(_: argparse.Namespace) -> int:
    from tabfm_sql.doctor import run_doctor

    return 0 if run_doctor() else 1


def _pull(args: argparse.Namespace) -> int:
    from tabfm_sql.models.registry import find_model

    for weights in find_model(args.model).pull(args.task, args.accept_license, args.again):
        print(weights)
    return 0


def _shell(args: argparse.Namespace) -> int:
    from tabfm_sql.shell import run_shell

    run_shell(args.arguments)


def _extension(_: argparse.Namespace) -> int:
    from tabfm_sql.udf.build import load_script

    print(load_script())
    return 0


def _translate(args: argparse.Namespace) -> int:
    from tabfm_sql.translate import translate

    print(translate(sys.stdin.read() if args.sql is None else args.sql))
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tabfm-sql", description="Predictions from DuckDB SQL.")
    parser.add_argument("--version", action="version", version=tabfm_sql.__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="predict on a small real table")
    demo.set_defaults(run=_demo)

    doctor = commands.add_parser("doctor", help="report the set-up and check the models")
    doctor.set_defaults(run=_doctor)

    pull = commands.add_parser("pull", help="download a model, for use offline")
    pull.add_argument("model", help="tabfm, tabfm-1.1, tabfm-1.0 or hf://owner/repo")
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
