"""`run`: one process per agent on this machine, with the coordinator in the launcher."""

import numpy as np

from agent.driver import Contact
from beliefmesh import capacity
from beliefmesh.agent_job import AgentJob
from beliefmesh.experiment import load_experiment
from beliefmesh.journal import Journal
from beliefmesh.nursery import Nursery, describe_exit
from beliefmesh.request import Request
from beliefmesh.result import Result
from beliefmesh.study import open_study
from coordinator.driver import Switchboard
from coordinator.machine import CoordinatorMachine
from protocol.clock import Clock
from protocol.errors import RunError
from protocol.sockets import reserve_descriptors


def run_locally(request: Request, nursery: Nursery) -> Result:
    """Run an experiment with the nursery's processes."""
    study = open_study(load_experiment(request.experiment, request.options))
    plan, count = study.plan, len(study.plan.names)
    capacity.require_network_size(plan)
    links = plan.graph.links(np.arange(count))
    capacity.require_local_room(plan, count * (count - 1) if links is None else len(links))
    reserve_descriptors(count)
    agents = study.load_agents()
    address = f"ipc://{nursery.folder}/coordinator"
    with Journal(study, request, "run") as journal, Switchboard(address) as board:

        class Ports:
            send, event = board.send, journal.event

        for index, name in enumerate(plan.names):
            contact = Contact(address, f"ipc://{nursery.folder}/{index}", plan.join_wait)
            nursery.start(
                index, AgentJob(name, plan.terms.hypotheses, count, agents[index], contact)
            )
        board.wake_on(nursery.fileno())
        machine, clock = CoordinatorMachine(plan, Ports()), Clock()
        while machine.conclusion is None:
            for message in board.receive():
                machine.on_message(message, clock.now())
            for index, status in nursery.exits():
                raise RunError(f"Agent {plan.names[index]} {describe_exit(status)}.")
            machine.tick(clock.now())
            if machine.course:
                journal.progress(machine.course)
        assert machine.course is not None
        pids = [machine.joined[index].pid for index in range(count)]
        result = journal.finish(machine.conclusion, machine.course, machine.trajectory, pids)
        machine.stop()
        return result
