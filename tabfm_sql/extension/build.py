"""Builds the extension on first use, since it has to name this very Python."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tabfm_sql import settings
from tabfm_sql.errors import TabFMError
from tabfm_sql.extension.capi import VERSION
from tabfm_sql.names import quote_text
from tabfm_sql.runtime.files import atomic_write
from tabfm_sql.udf.macros import CLI_CALLER, macro_sql
from tabfm_sql.version import __version__

SOURCE = Path(__file__).with_name("bootstrap.c")
LOCK_SQL = "SET allow_unsigned_extensions = false;\n"
_SYSTEMS = {"Linux": "linux", "Darwin": "osx"}
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
_WITHOUT_SHELL = "Python, dbt and notebooks work without it."


def load_sql() -> str:
    """Gives the functions to a `duckdb -unsigned`. It builds the extension if need be."""
    folder = _folder()
    extension = folder / "tabfm_sql.duckdb_extension"
    if not extension.exists():
        _write(extension, _compile() + _footer())
    return (
        f"LOAD {quote_text(str(extension))};\n"
        # The CLI warns on standard output of a bare table name as an argument, and of this setting.
        "SET logging_level = 'error';\n"
        "SET table_function_identifier_conversion = 'ENABLE_IMPLICIT_STRING';\n"
        "SET logging_level = 'warning';\n" + macro_sql(CLI_CALLER)
    )


def load_script() -> Path:
    """A file that loads the functions, and then allows no other unsigned extension."""
    return script(load_sql() + LOCK_SQL)


def script(text: str) -> Path:
    """A file with that text. Shells that start at the same time never share one that differs."""
    content = os.fsencode(text)
    path = _folder() / f"{_digest(content)}.sql"
    if not (path.exists() and path.read_bytes() == content):  # the folder may be read-only by now
        _write(path, content)
    return path


def _folder() -> Path:
    python = os.fsencode(sys.executable + sys.base_prefix + sys.version + __version__)
    return settings.home().absolute() / "shell" / _digest(python + SOURCE.read_bytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with atomic_write(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise TabFMError(
            f"Could not write {path}: {error.strerror}. Set TABFM_SQL_HOME to a folder of your own."
        ) from None


def _compile() -> bytes:
    from find_libpython import find_libpython

    _platform()
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise TabFMError(
            f"The shell needs a C compiler, once, and there is no {compiler[0]}. Run `apt install "
            f"gcc`, `dnf install gcc` or `xcode-select --install`, or set CC. {_WITHOUT_SHELL}"
        )
    libpython = find_libpython()
    if not libpython:
        raise TabFMError(
            f"The shell needs Python's shared library, and {sys.executable} has none. Run "
            f"`apt install libpython3.{sys.version_info.minor}`, `dnf install python3-libs` or "
            "`conda install libpython`, or use a Python that was built with --enable-shared. "
            f"{_WITHOUT_SHELL}"
        )
    paths = [f"-DLIBPYTHON={c_string(libpython)}", f"-DINTERPRETER={c_string(sys.executable)}"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "bootstrap")
        command = [*compiler, "-shared", "-fPIC", *paths, str(SOURCE), "-o", str(library), "-ldl"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise TabFMError(
                f"{compiler[0]} could not build the shell's extension. It needs the C library's "
                f"headers: `apt install libc6-dev` or `xcode-select --install`.\n{done.stderr}"
            )
        return library.read_bytes()


def c_string(path: str) -> str:
    """``path`` as a literal of C, or of the CLI's dot commands, whatever characters it has."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'


def _platform() -> str:
    system, machine = platform.system(), platform.machine()
    if system not in _SYSTEMS or machine not in _MACHINES:
        raise TabFMError(
            f"The shell runs on Linux and macOS, on x86-64 and Arm, not on {system} {machine}. "
            f"On Windows, use WSL. {_WITHOUT_SHELL}"
        )
    return f"{_SYSTEMS[system]}_{_MACHINES[machine]}"


def _footer() -> bytes:
    """What DuckDB reads at the end of an extension: eight fields, then room for a signature."""
    fields = ["", "", "", "C_STRUCT", __version__, VERSION, _platform(), "4"]
    return b"".join(field.encode().ljust(32, b"\0") for field in fields) + bytes(256)
