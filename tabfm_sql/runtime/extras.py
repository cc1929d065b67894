"""The optional packages that a feature needs, and the extra that installs them."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import NamedTuple

from tabfm_sql.errors import ArgumentError


class Extra(NamedTuple):
    name: str
    packages: tuple[str, ...]  # as they are imported
    requirement: str | None = None  # for pip, where tabfm-sql has no extra of that name

    @property
    def is_installed(self) -> bool:
        return all(map(find_spec, self.packages))

    def require(self, user: str) -> None:
        """``user`` is the model or the option that needs it."""
        if not self.is_installed:
            requirement = self.requirement or f"tabfm-sql[{self.name}]"
            raise ArgumentError(
                f"'{user}' needs a package that is not installed. "
                f"Run `pip install '{requirement}'`."
            )


def extra_of(package: str) -> Extra:
    """Where a model, its package and the extra that installs it have one name."""
    xgboost = "xgboost>=3.1" if sys.platform == "darwin" else "xgboost-cpu>=3.1"
    return Extra(package, (package,), xgboost if package == "xgboost" else None)


def require_extra(package: str) -> None:
    extra_of(package).require(package)
