import os

import pytest

from tests.support import ROOT, STARTED


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield
    while STARTED:
        with STARTED.pop() as process:
            process.kill()


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """Run some code first in every interpreter that the test starts, and so in its agents."""

    def install(code):
        folder = tmp_path / "sabotage"
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))

    return install
