"""Whether the database that calls a UDF may read files and download: `enable_external_access`.

SQL can call a UDF with any arguments, so the setting is never one of them. Each interface gives a
way to ask the database itself, under the `$caller` that it wrote into its macros.
"""

from __future__ import annotations

from collections.abc import Callable

CHECKS: dict[str, Callable[[], bool]] = {}


def has_external_access(caller: str) -> bool:
    check = CHECKS.get(caller)
    return check is not None and check()
