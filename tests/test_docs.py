"""Every page's examples run."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.doc_blocks import blocks
from tests.support import BELIEFMESH, ROOT, environment

BOTH = "sh", "python"
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


def run_page(page):
    """Run a page in a stand-in for the checkout, and give its exit status and output."""
    programs, folder, log = (Path(name).absolute() for name in ("bin", "checkout", "log"))
    programs.mkdir()
    python = [sys.executable]
    for name, line in {"beliefmesh": BELIEFMESH, "python": python, "python3": python}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(line)} "$@"\n')
        (programs / name).chmod(0o755)
    shutil.copytree(
        ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("downloads")
    )
    (folder / "scripts").symlink_to(ROOT / "scripts")
    (folder / "docs").mkdir()
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    with log.open("w") as output:  # a pipe would stay open while a background command lives
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tests.doc_blocks", page, *BOTH],
            cwd=folder, env=environment(PATH=path, MPLBACKEND="agg"), start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=output, stderr=output,
        )  # fmt: skip
    try:
        return process.wait(), log.read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page):
    status, output = run_page(ROOT / page)
    assert status == 0, output[-5000:]


def test_every_link_between_pages_leads_somewhere():
    for page in (ROOT / name for name in [*PAGES, "CHANGELOG.md"]):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_no_example_escapes_by_its_language_or_a_stray_mark():
    for page in PAGES:
        for block in blocks((ROOT / page).read_text(encoding="utf-8")):
            assert block.language not in ("bash", "shell", "py"), f"{page}, line {block.line}"
    with pytest.raises(ValueError, match="not directly before"):
        blocks("<!-- untested -->\nWords.\n```sh\nfalse\n```\n")


@pytest.mark.parametrize(
    ("last", "fails"),
    [("sh\ntrue", False), ("sh\nfalse\ntrue", True), ("python\nassert not seen", True)],
)
def test_blocks_run_in_order_and_a_broken_one_fails_its_page(last, fails):
    Path("page.md").write_text(
        "<!-- file: data/a.txt -->\n```text\nwritten\n```\n"
        "1. A step:\n\n   ```sh\n   cp data/a.txt b.txt\n   ```\n"
        "```python\nseen = open('b.txt').read()\n```\n"
        "<!-- untested -->\n```sh\nfalse\n```\n"
        "<!-- tested elsewhere -->\n```python\n1 / 0\n```\n"
        f"```python\nprint('saw', seen)\n```\n```{last}\n```\n"
    )
    status, output = run_page(Path("page.md").absolute())
    assert (bool(status), "saw written" in output) == (fails, True)
