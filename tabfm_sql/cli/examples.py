"""`tabfm-sql examples`: copies the files that the manual reads into the current folder."""

from __future__ import annotations

import shutil
from pathlib import Path

from tabfm_sql.errors import ArgumentError

_PACKAGE = Path(__file__).parent.parent


def copy_examples() -> Path:
    source = _PACKAGE / "examples"  # in a wheel
    if not source.is_dir():
        source = _PACKAGE.parent / "examples"  # in a clone
    target = Path("examples").absolute()
    try:
        return shutil.copytree(source, target)
    except FileExistsError:
        raise ArgumentError(
            f"{target} exists already. For a new copy, run this in another folder."
        ) from None
    except OSError as error:
        raise ArgumentError(f"The examples could not be copied: {error}") from None
