"""AI_HELP: the declarations of the functions and their options, as rows."""

from __future__ import annotations

import re
from dataclasses import fields

import pyarrow as pa

from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import fold, quote_text, suggest
from tabfm_sql.options import NO_LABEL, UNSET, Options, sql_value
from tabfm_sql.udf.functions import FUNCTIONS, Function
from tabfm_sql.udf.macros import parameters

Row = dict[str, str | None]

_MEANINGS = {option.name: option.metadata["meaning"] for option in fields(Options)} | {
    "model": "A name from AI_MODELS(), or a checkpoint's folder",
    "test_table": "Labelled rows to test on, in place of cross-validation",
    "future": "A relation of covariates, such as prices, that are known ahead",
}


def rows(topic: pa.Array) -> list[Row]:
    """That function or option, or else all that mention it. Without a topic, every function."""
    asked = topic[0].as_py().strip()
    word = fold(asked).removesuffix("()")
    if function := FUNCTIONS.get(word.upper()):
        example = _row("Example", f"FROM {function.name}({function.example})")
        options = parameters(function)[1].items()
        return [_function(function), example, *(_row(n, _MEANINGS[n], d) for n, d in options)]
    if word in _MEANINGS:
        return [_option(word)]
    found = [_function(f) for f in FUNCTIONS.values() if word in fold(f"{f.name} {f.summary}")]
    if word:
        found += [_option(name) for name, text in _MEANINGS.items() if word in fold(name + text)]
    if not found:
        known = suggest(asked, [*FUNCTIONS, *_MEANINGS])
        raise ArgumentError(f"No function or option mentions {quote_text(asked[:80])}. {known}")
    return found


def _function(function: Function) -> Row:
    return _row(f"{function.name}({', '.join(parameters(function)[0])})", function.summary)


def _option(name: str) -> Row:
    optional = {each.name: parameters(each)[1] for each in FUNCTIONS.values()}
    defaults = {function: taken[name] for function, taken in optional.items() if name in taken}
    return _row(
        name, f"{_MEANINGS[name]}. For {', '.join(defaults)}", next(iter(defaults.values()))
    )


def _row(name: str, meaning: str, default: object = None) -> Row:
    without_markdown = re.sub(r"\[([^]]*)]\([^)]*\)", r"\1", meaning).replace("`", "")
    shown = None if default in (None, UNSET, NO_LABEL) else sql_value(default)
    return {"name": name, "default_value": shown, "meaning": without_markdown}
