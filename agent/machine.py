"""The agent's state machine. Messages and time come in; instructions go out through `Ports`.

Nothing here is acknowledged or timed out. Whenever the agent is stuck it says where, and the
coordinator repeats what is missing; so every instruction is harmless to repeat.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from agent.contributors import open_contributor
from agent.data import Data
from agent.mixer import Mixer, Peers
from agent.tally import Feed, Tally
from protocol import limits
from protocol import messages as m
from protocol.arrays import Floats
from protocol.errors import InputError, RunError, WireError
from protocol.wire import pack_share

_PING = 0  # the round of a share that only shows that its link works

Follow: TypeAlias = Callable[[Data, m.Welcome], Feed]


class Ports(Peers, Protocol):
    """What the machine asks of the world. Anything sent may be lost."""

    def tell(self, message: m.AgentMessage) -> None:
        """Send to the coordinator."""

    def listen(self, welcome: m.Welcome) -> str:
        """Admit the run's agents, and give the address at which they reach this one."""

    def connect(self, addresses: list[str]) -> None:
        """Drop all connections to peers, and use these addresses from now on."""


@dataclass(frozen=True)
class Identity:
    """Who this agent is, in this life."""

    name: str
    hypotheses: list[str]
    session: int
    pid: int
    restarts: int
    fingerprint: str


class AgentMachine:
    """Says hello, joins, mixes as instructed and reports, until it is told to stop."""

    def __init__(
        self,
        me: Identity,
        data: Data,
        ports: Ports,
        join_wait: float,
        follow: Follow | None = None,
    ) -> None:
        self.me = me
        self.feed: Feed | None = None
        self._follow = follow
        # Scores stay as they were at the epoch's start, whatever arrives while it settles.
        self._frozen: Tally | None = None
        self._news = False
        self._trouble: m.Trouble | None = None
        self.mixer: Mixer | None = None
        self.stop: m.Stop | None = None
        self._data, self._ports, self._patience = data, ports, join_wait
        self._join: m.Join | None = None
        self._early: list[m.Share] = []
        self._probe: list[int] = []
        self._heard: set[int] = set()
        self._position = (0, 0)
        self._last_news = self._next_call = 0.0

    def tick(self, now: float) -> None:
        """Let time pass, counted from the agent's start: speak up when nothing has moved."""
        me, mixer = self.me, self.mixer
        position = (mixer.epoch, mixer.round) if mixer else (0, 0)
        if position != self._position:
            self._position, self._last_news = position, now
            self._next_call = now + limits.HEARTBEAT_SECONDS
        if self.feed and self.feed.interval and self._poll(self.feed) is not self._frozen:
            self._next_call = self._next_call if self._news else now
            self._news = True
        if now - self._last_news > self._patience:
            raise RunError(
                f"The coordinator has not answered {me.name} for {self._patience:g} s. "
                "Check that it runs, and that its address and port can be reached."
            )
        if now < self._next_call:
            return
        self._next_call = now + limits.HEARTBEAT_SECONDS
        if self._join is None:
            self._ports.tell(m.Hello(me.name, me.session, m.VERSION, me.hypotheses))
            return
        self._ports.tell(self._join)  # the coordinator may have restarted
        missing = mixer.missing if mixer else []
        heard = sorted(self._heard)
        self._ports.tell(
            m.Waiting(me.name, me.session, *position, missing, heard, self._news, self._trouble)
        )
        self._ping()

    def on_share(self, share: m.Share) -> None:
        """Take a share that the mixer did not receive itself, or could not use."""
        run, epoch, number, sender, _ = share
        if run != self._run:
            return
        if epoch > (self.mixer.epoch if self.mixer else 0):
            # A peer has heard of the next epoch first.
            if len(self._early) < self._most_early:
                self._early.append(share)
        elif self.mixer and epoch == self.mixer.epoch:
            if number == _PING:
                self._heard.add(sender)
            else:
                self.mixer.add_share(share)

    def on_message(self, message: m.CoordinatorMessage, now: float) -> None:
        """Follow an instruction."""
        self._last_news = now
        me, mixer = self.me, self.mixer
        match message:
            case m.Refused():
                raise InputError(f"The coordinator refused {me.name}: {message.reason}")
            case m.Stop():
                self.stop = message
                if self.feed and not message.error:
                    self.feed.discard()
            case m.Welcome() if self._join is None:
                self._ports.tell(self._prepare(message))
            case m.Epoch() if self._join and message.number > (mixer.epoch if mixer else 0):
                self._begin_epoch(message)
            case m.Window() if mixer and message.epoch == mixer.epoch:
                mixer.add_window(message)
            case m.Resend() if mixer and message.epoch == mixer.epoch:
                mixer.resend(message.round, message.target)
            case m.Collect() if mixer and message.epoch == mixer.epoch:
                self._send_findings(mixer.epoch)

    def _send_findings(self, epoch: int) -> None:
        me = self.me
        self._ports.tell(m.Result(me.name, me.session, epoch, self._contributor.findings()[0]))

    def _poll(self, feed: Feed) -> Tally:
        tally = feed.poll()
        if tally.trouble != self._trouble:
            self._trouble, self._next_call = tally.trouble, 0.0
        return tally

    def _prepare(self, welcome: m.Welcome) -> m.Join:
        me, terms = self.me, welcome.terms
        if me.name not in welcome.names or len(welcome.names) != terms.agents:
            raise WireError("the welcome's names do not add up")
        self._run, self._terms, self._patience = welcome.run, terms, welcome.patience
        self._index = welcome.names.index(me.name)
        self._most_early = 2 * limits.window_rounds(terms.width) * terms.agents
        self._contributor = open_contributor({self._index: self._data}, terms)
        address, rounds = self._ports.listen(welcome), self._contributor.recorded_rounds
        self.feed = self._follow(self._data, welcome) if self._follow else None
        self._join = m.Join(
            me.name, me.session, self._run, address, me.pid, me.restarts, me.fingerprint, rounds,
            live=self.feed is not None, inquiry=self._contributor.inquiry,
        )  # fmt: skip
        return self._join

    def _begin_epoch(self, epoch: m.Epoch) -> None:
        agents = self._terms.agents
        keeps = self.mixer is not None and not epoch.addresses
        if not (keeps or len(epoch.addresses) == agents) or max(epoch.probe, default=0) >= agents:
            raise WireError("the epoch's addresses do not add up")

        def report(first: int, state: Floats, samples: Floats) -> None:
            me = self.me
            self._ports.tell(m.Report(me.name, me.session, epoch.number, first, state, samples))

        tally = self._poll(self.feed) if self.feed else None
        if self._trouble == "disk":
            return  # no verdict may go without the unstored rows; the coordinator will ask again
        if not keeps:
            self._ports.connect(epoch.addresses)
        if tally:
            self._frozen, self._news = tally, False
            self._contributor.hold(tally)
        self.mixer = Mixer(
            self._run, self._index, epoch, self._terms, self._contributor, self._ports, report,
            self.on_share,
        )  # fmt: skip
        if epoch.sum and not epoch.sum.growing:
            self._send_findings(epoch.number)  # which spares a trip at the end
        if self.feed:
            self.feed.release(self._contributor.rows_done)
        self._probe, self._heard = epoch.probe, set()
        self._ping()
        early, self._early = self._early, []
        for share in early:
            self.on_share(share)

    def _ping(self) -> None:
        if self.mixer and self._probe:
            ping = self._run, self.mixer.epoch, _PING, self._index, b""
            self._ports.send(self._probe, pack_share(ping))
