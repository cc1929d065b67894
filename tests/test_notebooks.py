"""JupySQL in a real kernel, and marimo."""

import json
import runpy

import nbformat
import pytest
from interfaces import ENDLESS, PATIENCE, PREDICT, ROOT, TABLES, assert_as_python
from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self, folder):
        self.manager, self.client = start_new_kernel(cwd=folder)

    def run(self, cell, on_output=lambda output: None):
        """The cell's outputs, and its status."""
        outputs = []

        def collect(message):
            outputs.append(message["content"])
            on_output(message["content"])

        reply = self.client.execute_interactive(cell, output_hook=collect, timeout=PATIENCE)
        return outputs, reply["content"]["status"]

    def printed(self, cell):
        outputs, status = self.run(cell)
        assert status == "ok", outputs
        return "".join(output["text"] for output in outputs if output.get("name") == "stdout")

    def column(self, sql):
        self.printed(f"%%sql result <<\n{sql}")
        return json.loads(self.printed("print([row[0] for row in result])"))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))  # IPython and JupySQL keep their settings there
        kernel = Kernel(folder)
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


def test_the_example_notebook_runs_with_every_cell_twice_and_plots(kernel):
    notebook = nbformat.read(ROOT / "examples" / "penguins.ipynb", as_version=4)
    for cell in notebook.cells:
        for _ in range(2 if cell.cell_type == "code" else 0):
            outputs, status = kernel.run(cell.source)
            assert status == "ok", outputs
    assert any("image/png" in output.get("data", ()) for output in outputs)


def test_reloading_the_extension_keeps_the_tables(kernel):
    kernel.printed("%load_ext tabfm_sql\n%reload_ext tabfm_sql\n%sql CREATE TABLE kept AS SELECT 7")
    kernel.printed("%reload_ext tabfm_sql")
    assert kernel.column("FROM kept") == [7]


def test_a_data_frame_can_be_an_argument(kernel):
    kernel.printed("%load_ext tabfm_sql")
    kernel.printed("import pandas\nframe = pandas.DataFrame({'x': [1, 2], 'label': [3.0, 3.0]})")
    sql = "SELECT predicted_label FROM AI_PREDICT('tabfm-mini', frame, 'FROM frame')"
    assert kernel.column(sql) == [3, 3]


def test_jupysql_on_the_users_own_connection_predicts_as_python_does(kernel):
    kernel.printed("%load_ext sql\nimport tabfm_sql\ncon = tabfm_sql.connect('own.db')\n%sql con")
    kernel.printed(f"%%sql\n{TABLES}")
    assert_as_python(kernel.column(PREDICT))


def test_a_cell_shows_progress_and_can_be_interrupted(kernel):
    shown = []

    def interrupt_once(output):
        if "tabfm-sql: encoding the context" in output.get("text", "") and not shown:
            shown.append(output["name"])
            kernel.manager.interrupt_kernel()

    kernel.printed("%load_ext tabfm_sql")
    outputs, status = kernel.run(f"%%sql\n{ENDLESS}", interrupt_once)
    assert (status, shown) == ("error", ["stderr"])
    assert "interrupt" in str(outputs).lower()
    assert kernel.column("SELECT count(*) FROM AI_MODELS() WHERE name = 'tabfm-mini'") == [1]


def test_marimo_s_sql_cell_predicts_as_python_does():
    _, names = runpy.run_path(str(ROOT / "examples" / "marimo_penguins.py"))["app"].run()
    assert_as_python(names["predictions"]["probability"])
