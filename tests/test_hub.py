"""Downloads, against a stand-in for the hub on loopback that serves small random weights."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import call, make_tables, predict, refused
from huggingface_hub import constants

from tabfm_sql import cli
from tabfm_sql.cli import doctor
from tabfm_sql.models.registry import TABFM_1_1
from tabfm_sql.models.tabfm import sources

pytestmark = pytest.mark.usefixtures("empty_cache")
TABFM = "AI_PREDICT('tabfm', context, query)"
FAILURES = {
    "gated": (401, "GatedRepo", "Access to this model is restricted. Please log in."),
    "untagged": (404, "RevisionNotFound", "Invalid rev id: v2"),
    "absent": (404, "RepoNotFound", "Repository not found"),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path, dict(self.headers)))
        _, _, repo, _, revision, name = self.path.split("/", 5)
        path = hub.folder / name
        if repo in FAILURES:
            status, code, message = FAILURES[repo]
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Error-Message", message)
            self.end_headers()
            return b""
        if hub.refuses or not path.exists() or (repo == "one-task" and "regression" in name):
            self.send_response(403 if hub.refuses else 404)
            self.send_header("X-Error-Code", "" if hub.refuses else "EntryNotFound")
            self.end_headers()
            return b""
        data = path.read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        self.send_response(206 if start else 200)
        self.send_header("X-Repo-Commit", revision if len(revision) == 40 else "c" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        return data[start:]

    def do_GET(self):
        data = self.do_HEAD()
        if self.server.drops and self.path.endswith("safetensors"):
            self.server.drops, data = False, data[: len(data) // 2]
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(con, random_model, monkeypatch):
    make_tables(con)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.requests = Path(random_model), []
    server.refuses = server.drops = False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
    sources.commit_of.cache_clear()
    yield server
    server.shutdown()
    server.server_close()


def test_first_use_is_refused_until_the_licence_is_accepted(con, hub, capsys):
    refused(con, TABFM, "non-commercial", "pull tabfm-1.1 --accept-license", "LICENSE=tabfm")
    assert cli.main(["pull", "tabfm"]) == 1
    assert "non-commercial" in capsys.readouterr().err
    assert hub.requests == []


def test_pull_fetches_the_pinned_revision_for_use_offline(con, hub, random_model):
    assert cli.main(["pull", "tabfm", "--accept-license"]) == 0
    assert all(TABFM_1_1.source.revision in path for _, path, _ in hub.requests)
    assert not any("torch" in headers.get("user-agent", "") for *_, headers in hub.requests)
    hub.requests.clear()
    np.testing.assert_array_equal(predict(con, model="tabfm"), predict(con, model=random_model))
    assert hub.requests == []
    state = con.sql("SELECT downloaded, loaded FROM AI_MODELS() WHERE name = 'tabfm-1.1'")
    assert state.fetchall() == [(True, True)]
    refused(con, "AI_PREDICT('tabfm-1.0', context, query)", "non-commercial")


def test_a_query_downloads_only_its_task_and_resumes_a_dropped_connection(
    con, hub, random_model, monkeypatch
):
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "1")
    hub.drops = True
    np.testing.assert_array_equal(predict(con, model="tabfm"), predict(con, model=random_model))
    assert not any("regression" in path for _, path, _ in hub.requests)
    assert any(h.get("Range", "bytes=0-") != "bytes=0-" for *_, h in hub.requests)
    monkeypatch.delenv("TABFM_SQL_ACCEPT_LICENSE")
    refused(con, TABFM, "non-commercial")


def test_any_repository_loads_without_acceptance(con, hub, random_model, capsys):
    assert cli.main(["pull", "hf://someone/one-task"]) == 0
    assert capsys.readouterr().out.count("model.safetensors") == 1
    found = predict(con, model="hf://someone/one-task")
    np.testing.assert_array_equal(found, predict(con, model=random_model))
    make_tables(con, classes=0)
    refused(con, call("AI_PREDICT", "hf://someone/one-task", "context", "query"), "no regression/")


@pytest.mark.parametrize("fault", ["refuses", "offline"])
def test_an_unreachable_hub_is_refused_with_the_command_to_run(con, hub, monkeypatch, fault):
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "offline")
    hub.refuses = True
    refused(con, TABFM, "google/tabfm-1.1.0-pytorch", "tabfm-sql pull tabfm-1.1")


@pytest.mark.parametrize(
    ("repo", "words"),
    [
        ("gated", ["gated repo", "Please log in", "Ask for access", "hf auth login"]),
        ("untagged", ["Revision Not Found", "in place of 'v2'"]),
        ("absent", ["Repository Not Found", "Check its name"]),
    ],
)
def test_the_hub_s_own_reason_is_passed_on(con, hub, repo, words):
    refused(con, f"AI_PREDICT('hf://someone/{repo}@v2', context, query)", *words)


def test_google_s_weights_need_acceptance_under_any_name(con, hub, monkeypatch):
    url = "hf://Google/TabFM-1.1.0-pytorch"
    monkeypatch.setenv("TABFM_SQL_ACCEPT_LICENSE", "tabpfn")
    command = f"pull {url.lower()}@main --accept-license"
    refused(con, call("AI_PREDICT", url, "context", "query"), "non-commercial", command)
    assert cli.main(["pull", url]) == 1 and hub.requests == []
    assert cli.main(command.split()) == 0
    assert len(predict(con, model=url)) == len(predict(con, model="tabfm")) == 20


def test_a_damaged_download_is_refused_and_pulled_again(con, hub, capsys):
    cli.main(["pull", "tabfm", "--accept-license", "--task", "classification"])
    Path(capsys.readouterr().out.strip()).write_bytes(b"half a file")
    refused(con, TABFM, "damaged", "tabfm-sql pull tabfm-1.1 --again")
    assert cli.main(["pull", "tabfm-1.1", "--again"]) == 0
    assert len(predict(con, model="tabfm")) == 20


def test_doctor_checks_the_recorded_outputs_once_the_weights_are_there(
    con, hub, capsys, monkeypatch
):
    assert cli.main(["doctor"]) == 0
    assert "skipped  tabfm-1.0 regression: not downloaded" in capsys.readouterr().out
    cli.main(["pull", "tabfm-1.0", "--accept-license"])
    assert cli.main(["doctor"]) == 1  # these weights are random
    assert "FAILED   tabfm-1.0 classification gives" in capsys.readouterr().out
    for task, (context, query, output, _, tolerance) in doctor.RECORDED.items():
        own = predict(con, context, query, "tabfm-1.0", task=task, n_ensembles=32).reshape(2, -1)
        monkeypatch.setitem(doctor.RECORDED, task, (context, query, output, own[:, 0], tolerance))
    assert cli.main(["doctor"]) == 0
