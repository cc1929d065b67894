"""A finished page, and the templates that it is made from."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from tabfm_sql.errors import ArgumentError
from tabfm_sql.names import suggest
from tabfm_sql.options import sql_value
from tabfm_sql.udf.functions import Function

Row = dict[str, Any]
MAX_DRAWN = 12  # results that get a verdict and pictures; a table has them all


@dataclass(frozen=True, repr=False)
class Report:
    html: str

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles apart from the notebook's."""
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def check_options(function: Function, options: Mapping[str, Any]) -> None:
    for name in options.keys() - {*function.options}:
        raise ArgumentError(f"There is no option {name}. {suggest(name, function.options)}")


def render(template: str, options: Mapping[str, Any], **values: Any) -> Report:
    pages = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)
    pages.filters["amount"] = amount
    written = {name: sql_value(value) for name, value in options.items()}
    label = options.get("label_col", "label")
    return Report(pages.get_template(template).render(label=label, options=written, **values))


def amount(value: object) -> str:
    """A number to three figures or more. Anything else as it is."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return "NULL" if value is None else str(value)
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:z.3g}"
