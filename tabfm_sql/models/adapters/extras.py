"""The optional packages that a model needs, and the extra that installs them."""

from __future__ import annotations

from typing import NamedTuple

from tabfm_sql.errors import ArgumentError
from tabfm_sql.models.estimator import is_installed


class Extra(NamedTuple):
    name: str
    packages: tuple[str, ...]  # as they are imported

    @property
    def is_installed(self) -> bool:
        return all(map(is_installed, self.packages))

    def require(self, model: str) -> None:
        if not self.is_installed:
            raise ArgumentError(
                f"Model '{model}' needs a package that is not installed. "
                f"Run `pip install 'tabfm-sql[{self.name}]'`."
            )
