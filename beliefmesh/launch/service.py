"""A live coordinator as a service: one command for every start, and SIGHUP for every change."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from beliefmesh.config.request import NewUnder, Request
from beliefmesh.launch.conductor import Conductor, read_study
from beliefmesh.launch.key_files import network_key
from beliefmesh.storage import loading, state
from protocol.errors import InputError, RunError, listing


def resuming_itself(request: Request) -> Request:
    """The request, going on in the unfinished run that it began, if there is one."""
    if request.launch.resume or request.out is None:
        return request
    if isinstance(request.out, NewUnder):
        folders = [own for own in request.out.parent.glob("*/") if _is_same(own, request)]
    else:
        folders = [request.out]
    unfinished = [folder for folder in folders if (folder / state.STATE).exists()]
    if not unfinished:
        return request
    settings = loading.read_settings(folder := max(unfinished))
    if settings["command"] != "coordinator" or not settings["follow"]:
        return request  # which is then refused, as it would overwrite another kind of run
    return replace(request, out=None, launch=replace(request.launch, resume=folder))


@contextlib.contextmanager
def reloading(conductor: Conductor, request: Request) -> Iterator[Callable[[], None]]:
    """Gives a call that takes up any change that SIGHUP has announced, if this is a service."""
    asked = threading.Event()

    def attend() -> None:
        if asked.is_set():
            asked.clear()
            _reload(conductor, request)

    if not conductor.journal.plan.serving:
        yield attend
        return
    before = signal.signal(signal.SIGHUP, lambda *_: asked.set())
    try:
        yield attend
    finally:
        signal.signal(signal.SIGHUP, before)


def _is_same(folder: Path, request: Request) -> bool:
    try:
        return bool(
            loading.read_settings(folder)["experiment"]
            == str(Path(str(request.experiment)).resolve())
        )
    except InputError:
        return False


def _reload(conductor: Conductor, request: Request) -> None:
    before = conductor.journal.plan
    try:
        study = read_study(request, "coordinator")
        plan = study.plan
        key = network_key(str(request.launch.key), plan.names)
        if not plan.serving or plan.terms.rule != before.terms.rule:
            raise InputError("`follow` and `rule` cannot change. Start a new run for that.")
        if dropped := [h for h in before.terms.hypotheses if h not in plan.terms.hypotheses]:
            raise InputError(f"Sites may have evidence for {listing(dropped)}, so keep it listed.")
        if key.pair != conductor.board.pair:
            raise InputError("The coordinator's own key cannot change while it runs.")
        conductor.take_up(study, request, key.agents)
    except (InputError, RunError) as error:
        conductor.event("fault", kind="reload", message=f"Nothing has changed. {error}")
        return
    changes = {
        "Added": [name for name in plan.names if name not in before.names],
        "Removed": [name for name in before.names if name not in plan.names],
        "New states": [h for h in plan.terms.hypotheses if h not in before.terms.hypotheses],
    }
    said = [f" {title}: {listing(names)}." for title, names in changes.items() if names]
    conductor.event("reloaded", message="".join(["Read the experiment and the keys again.", *said]))
