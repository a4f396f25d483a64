"""Places agents on Dask workers. Dask only starts and ends them: shares never pass through it.

Each worker gets one long task, which supervises that worker's agents. The task ends with its
agents, or kills them when it is cancelled, as Dask does once the launcher has gone.
"""

import contextlib
import dataclasses
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import distributed

from agent.links import Contact
from beliefmesh.experiment import require_known
from beliefmesh.launch.agent_job import AgentJob
from beliefmesh.launch.conductor import Prepared
from beliefmesh.launch.following import own_follow
from beliefmesh.launch.nursery import Nursery
from beliefmesh.launch.supervisor import Ending, Supervisor
from protocol import addresses
from protocol.errors import InputError, RunError
from protocol.keys import AgentKey

_WATCH_SECONDS = 0.05
_WILDCARDS = ("0.0.0.0", "::")


class DaskWorkers:
    """The launcher's handle on a Dask cluster."""

    def __init__(self, prepared: Prepared, client: Any) -> None:
        self._prepared, self._plan = prepared, prepared.study.plan
        self._topic = f"beliefmesh-{secrets.token_hex(8)}"
        self._endings: deque[Ending] = deque()
        self._tasks: dict[str, Any] = {}
        self._client = client
        self._assignment = self._assign()
        scheduler = client.scheduler.address
        local = scheduler.startswith("inproc://")
        self._host = "127.0.0.1" if local else addresses.own_host_towards(scheduler)
        listen = prepared.request.launch.listen or addresses.endpoint(self._host, 0)
        self.listen = addresses.resolved(listen)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # the scheduler may have gone
            if self._tasks and self._client.status == "running":
                self._client.cancel(list(self._tasks.values()))
                self._client.unsubscribe_topic(self._topic)

    def start(self, endpoint: str, agent_keys: list[AgentKey]) -> None:
        """Start every agent on its worker, with its own key and its own part of the experiment."""
        host, port = addresses.split(endpoint)
        coordinator = addresses.endpoint(self._host if host in _WILDCARDS else host, port)
        plan = self._plan
        self._client.subscribe_topic(self._topic, lambda e: self._endings.append(Ending(*e[1])))
        for worker, indices in self._assignment.items():
            jobs = {}
            for index in indices:
                with contextlib.chdir(self._prepared.directory):
                    load = self._prepared.study.loader_of(index)
                    follow = own_follow(self._prepared.study, index, here=False)
                contact = Contact(coordinator, "", agent_keys[index], plan.join_wait)
                name, count = plan.names[index], len(plan.names)
                jobs[index] = AgentJob(
                    name, plan.terms.hypotheses, count, load, contact, follow=follow
                )
            key = f"{self._topic}-{len(self._tasks)}"
            # Should the worker die, Dask may run the task on another one.
            self._tasks[worker] = self._client.submit(
                partial(_host_agents, jobs, self._topic, key),
                key=key,
                workers=[worker],
                allow_other_workers=True,
            )

    def endings(self) -> Iterator[Ending]:
        """The agent processes that have ended since the last call."""
        while self._endings:
            yield self._endings.popleft()
        for worker, task in self._tasks.items():
            if task.status == "error" and isinstance(task.exception(), distributed.KilledWorker):
                raise RunError("Dask's workers have died too often. Mend them, then resume.")
            if task.status == "error":
                raise RunError(f"The Dask worker {worker} cannot run agents: {task.exception()!r}")

    def _assign(self) -> dict[str, list[int]]:
        """Agents by worker: where the experiment says, or else on each in turn."""
        try:
            self._client.wait_for_workers(1, timeout=self._plan.join_wait)
        except TimeoutError:
            raise RunError(f"No Dask worker came within {self._plan.join_wait:g} s.") from None
        try:
            workers = dict(sorted(self._client.run(_worker_name).items(), key=lambda item: item[1]))
        except Exception as error:  # Dask passes on a failed import as a plain Exception
            raise InputError(
                f"Dask's workers cannot run beliefmesh ({error!s:.200}). Install it on each."
            ) from None
        known = {addresses.split(address, 0)[0]: address for address in workers}
        known |= {name: address for address, name in workers.items()}
        known |= {address: address for address in workers}
        wishes = {spec.name: spec.worker for spec in self._prepared.study.experiment.agents}
        assignment = defaultdict(list)
        for index, name in enumerate(self._plan.names):
            if wish := wishes.get(name):
                require_known([wish], known, "Dask worker", f"agent {name!r}")
            assignment[known[wish] if wish else list(workers)[index % len(workers)]].append(index)
        return assignment


def _worker_name(dask_worker: Any) -> str:
    return str(dask_worker.name)


def _host_agents(jobs: dict[int, AgentJob], topic: str, key: str) -> None:
    """Runs on a worker, until its agents have ended or the task is cancelled."""
    worker: Any = distributed.get_worker()
    distributed.secede()  # agents are processes, so they need none of the worker's threads
    for index, job in jobs.items():
        listen = addresses.endpoint(addresses.own_host_towards(job.contact.coordinator), 0)
        jobs[index] = dataclasses.replace(
            job, contact=dataclasses.replace(job.contact, listen=listen)
        )
    with Nursery() as nursery:
        nursery.preload()
        supervisor = Supervisor(nursery, jobs)
        while supervisor.running and _is_wanted(worker, key):
            time.sleep(_WATCH_SECONDS)
            for ending in supervisor.endings():
                worker.log_event(topic, list(ending))


def _is_wanted(worker: Any, key: str) -> bool:
    task = worker.state.tasks.get(key)
    return task is not None and task.state != "cancelled" and worker.status.name != "closed"
