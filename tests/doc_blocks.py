"""Runs a Markdown page's fenced blocks: `python -m tests.doc_blocks PAGE LANGUAGE...`.

Blocks run in order, in the current folder: `sh` under `bash -e`, and `python` in this one
interpreter. A comment on the line before a fence changes that:

    <!-- untested -->           skips it
    <!-- tested elsewhere -->   skips it
    <!-- file: NAME -->         writes it to NAME
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

_MARK = r"<!--\s*(?P<mark>untested|tested elsewhere|file:.*?)\s*-->"
_BLOCK = re.compile(
    rf"^(?:[ \t]*{_MARK}\s*\n)?[ \t]*(?P<fence>`{{3,}})(?P<language>[^`\n]*)\n"
    r"(?P<code>(?:.*\n)*?)[ \t]*(?P=fence)[ \t]*$",
    re.MULTILINE,
)


class Block(NamedTuple):
    line: int
    language: str
    code: str
    mark: str


def blocks(text):
    """Every fenced block. A mark that has strayed from its fence is an error."""
    prose = re.sub(r"`[^`\n]+`", "", _BLOCK.sub("", text))
    if stray := re.search(_MARK, prose):
        raise ValueError(f"{stray[0]} is not directly before a fence")
    return [
        Block(
            text.count("\n", 0, found.start("code")) + 1,
            found["language"].strip(),
            textwrap.dedent(found["code"]),
            found["mark"] or "",
        )
        for found in _BLOCK.finditer(text)
    ]


def run(page, languages):
    namespace = {"__name__": "__main__"}
    for line, language, code, mark in blocks(Path(page).read_text(encoding="utf-8")):
        if mark.startswith("file:"):
            path = Path(mark.removeprefix("file:").strip())
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code, encoding="utf-8")
        elif not mark and language in languages:
            print(f"=== {page}, line {line}", flush=True)
            if language == "sh":
                subprocess.run(["bash", "-e", "-c", code], check=True)
            else:  # the blank lines make a traceback name the page's own line
                exec(compile("\n" * (line - 1) + code, page, "exec"), namespace)


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:])
