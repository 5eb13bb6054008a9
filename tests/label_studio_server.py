"""A real Label Studio on loopback, and a labeller who works through its API."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from typing import NamedTuple
from uuid import uuid4

import httpx
import pytest
import urllib3

from flawgate.labelling.layout import regions
from tests.support import free_port, wait_until_ready

EMAIL = "labeller@example.com"
QUIET = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "DISABLE_SIGNUP_WITHOUT_LINK": "true",
}


class LabelStudio(NamedTuple):
    url: str
    token: str
    password: str

    @property
    def environment(self):
        return {"LABEL_STUDIO_URL": self.url, "LABEL_STUDIO_API_KEY": self.token}

    def request(self, method, path, **content):
        headers = {"Authorization": f"Token {self.token}"}
        response = urllib3.request(method, self.url + path, headers=headers, timeout=120, **content)
        assert response.status < 300, response.data
        return response

    def projects(self):
        return self.request("GET", "/api/projects/?page_size=100").json()["results"]

    def tasks(self):
        """Of the one project that there is."""
        [project] = self.projects()
        path = f"/api/tasks/?project={project['id']}&fields=all&page_size=1000"
        return self.request("GET", path).json()["tasks"]

    def submit(self, task, result, **fields):
        path = f"/api/tasks/{task['id']}/annotations/"
        return self.request("POST", path, json={"result": result, **fields}).json()

    def draw(self, task, boxes, width, height, **fields):
        return self.submit(task, regions(boxes, width, height), **fields)

    def draft_as_colleague(self, task, result):
        """By a new account, which joins through the invitation link."""
        link = self.request("GET", "/api/invite").json()["invite_url"]
        with httpx.Client(base_url=self.url, timeout=120, trust_env=False) as colleague:
            form = {"email": f"{uuid4().hex}@example.com", "password": self.password}
            form["csrfmiddlewaretoken"] = colleague.get(link).cookies["csrftoken"]
            assert colleague.post(link, data=form).is_redirect
            colleague.post(f"/api/tasks/{task['id']}/drafts", json={"result": result}).raise_for_status()


@contextmanager
def running_label_studio(directory):
    port = free_port()
    studio = LabelStudio(f"http://127.0.0.1:{port}", "ab" * 20, "for-tests-on-loopback")
    with subprocess.Popen(
        [
            *("label-studio", "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)),
            *("--data-dir", directory, "--username", EMAIL, "--password", studio.password),
            *("--user-token", studio.token, "--enable-legacy-api-token"),
        ],
        env={**os.environ, **QUIET},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            wait_until_ready(f"{studio.url}/health", server, seconds=400)
            yield studio
        finally:
            server.kill()


@pytest.fixture(scope="session")
def label_studio_server(tmp_path_factory):
    """FLAWGATE_TEST_LABEL_STUDIO may name a directory to keep its database in, to spare the first start."""
    if not shutil.which("label-studio"):
        pytest.skip("the `label-studio` program is not on PATH")
    directory = os.environ.get("FLAWGATE_TEST_LABEL_STUDIO") or tmp_path_factory.mktemp("label-studio")
    with running_label_studio(directory) as studio:
        yield studio


@pytest.fixture
def label_studio(label_studio_server, monkeypatch):
    """The server with no project, and its address and token in the environment."""
    for project in label_studio_server.projects():
        label_studio_server.request("DELETE", f"/api/projects/{project['id']}/")
    for name, value in label_studio_server.environment.items():
        monkeypatch.setenv(name, value)
    return label_studio_server
