"""Imports point down the layers, and a new SQL function needs one task and one declaration."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys

from interfaces import ROOT, sql_blocks

PACKAGE = ROOT / "tabfm_sql"
LAYERS = [
    *("dbt", "cli", "__init__", "notebook", "demo", "extension", "reporting", "udf", "tasks"),
    "cleaning",
    *("forecasting", "fitted", "cluster", "pretraining", "models", "series", "context"),
    *("features", "data", "runtime"),
    *("options", "settings", "names", "limits", "errors", "version"),
]


def module_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


def imports_of(path):
    """Our modules that the file imports, anywhere in it. A package counts as its `__init__`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, path
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, *parts in (name.split(".") for name in names):
            if top == "tabfm_sql":
                places = (PACKAGE.joinpath(*parts[:n]) for n in range(len(parts), -1, -1))
                files = (f for at in places for f in (at.with_suffix(".py"), at / "__init__.py"))
                yield module_of(next(file for file in files if file.exists()))


IMPORTS = {module_of(path): set(imports_of(path)) for path in PACKAGE.rglob("*.py")}
EDGES = [(a.split("."), b.split(".")) for a, imported in IMPORTS.items() for b in imported]


def test_imports_point_down_the_layers():
    assert len(EDGES) > 300
    assert [(a, b) for a, b in EDGES if LAYERS.index(a[0]) > LAYERS.index(b[0])] == []


def test_no_modules_or_subpackages_import_each_other():
    graphlib.TopologicalSorter(IMPORTS).prepare()
    subpackages = graphlib.TopologicalSorter()
    for a, b in EDGES:
        if len(a) > 2 and len(b) > 2 and a[:2] != b[:2]:
            subpackages.add(tuple(a[:2]), tuple(b[:2]))
    subpackages.prepare()  # which raises for a cycle
    assert subpackages.is_active()


def test_the_root_is_small_and_the_sql_layer_shows_at_the_top():
    assert len(list(PACKAGE.glob("*.py"))) <= 9
    assert [(ROOT / name).resolve() for name in ("sql", "udf")] == [
        PACKAGE / "sql",
        PACKAGE / "udf",
    ]


def test_the_design_pages_example_adds_a_function(tmp_path):
    page = (ROOT / "docs/design.md").read_text()
    task, declaration = re.findall(r"(?s)```python\n(.*?)```", page)
    copy = shutil.copytree(PACKAGE, tmp_path / "tabfm_sql")
    (copy / "tasks/classes.py").write_text(task)
    declared = copy / "udf/functions.py"
    declared.write_text(
        declared.read_text().replace("\nFUNCTIONS =", f"{declaration}\nFUNCTIONS =")
    )
    code = f"""import tabfm_sql; from tabfm_sql.demo import PENGUINS
con = tabfm_sql.connect()
con.read_csv(str(PENGUINS)).create('penguins')
print(con.sql({sql_blocks("design.md")[0]!r}).fetchall())"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    found = ast.literal_eval(done.stdout.splitlines()[-1] if done.stdout else done.stderr)
    assert [(name, rows) for name, rows, _ in found] == [
        ("Adelie", 152), ("Chinstrap", 68), ("Gentoo", 124),
    ]  # fmt: skip
    assert all(abs(expected - rows) < 3 for _, rows, expected in found)
