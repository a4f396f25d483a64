"""What people see."""

import os
import pty
from pathlib import Path

from tests.support import command, environment, finish, start


def test_piped_output_is_plain_and_complete():
    done = command("simulate")
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr, "\x1b" in done.stdout) == (0, "", False)
    assert lines[0].split() == ["hypothesis", "settled", "log-belief", "limit", "gap", "verdict"]
    assert [line.split()[-1] for line in lines[1:4]] == ["supported", "rejected", "rejected"]
    assert "The state is h0." in lines
    assert any(line.startswith("Most against h2: a") for line in lines)
    assert any(line.startswith("Check: converged") for line in lines)


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    process = start("run", "--agents", 5, stderr=terminal, env=environment(TERM="xterm"))
    os.close(terminal)
    shown = b""
    while b"of 10,000" not in shown:
        shown += os.read(screen, 4096)
    assert "━".encode() in shown
    assert finish(process).returncode == 0
    os.close(screen)


def test_names_stay_text():
    Path("e.toml").write_text(
        'hypotheses = ["[bold]x[/red]", ":smile: é"]\n[[agents]]\nname = "[/b]"\n'
        'evidence = { "[bold]x[/red]" = [50, 0] }\ndistribution = [0.1, 0.9]\n',
        encoding="utf-8",
    )
    done = command("run", "e.toml")
    assert "Most against [bold]x[/red]: [/b] (" in done.stdout
    assert "No agent has evidence for :smile: é." in done.stdout


def test_an_answer_that_leaves_rivals_standing_says_why():
    lines = command("simulate", "--agents", 5, "--no-report").stdout.splitlines()
    assert lines[3].split()[::4] == ["h2", "undecided"]
    assert lines[5].startswith("Undecided: h0, h2 cannot be ruled out. The observations fit")
    assert lines[6].startswith("Supported does not mean true")
