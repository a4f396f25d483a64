"""Push-sum through one epoch: the hot path of an agent, with no I/O of its own.

A round ends when its in-neighbours' shares are in. They are summed in sender order, so the result
does not depend on timing. There is no barrier: shares that come early wait in the inbox.
"""

from collections import deque
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from agent.learner import Learner
from protocol import limits, pushsum
from protocol.arrays import Floats, Ints
from protocol.errors import WireError
from protocol.messages import Epoch, Share, Window
from protocol.wire import FLOAT, encode_share


class Mixer:
    """Runs the windows of one epoch in order."""

    def __init__(
        self,
        run: int,
        index: int,
        epoch: Epoch,
        learner: Learner,
        send: Callable[[int, bytes], None],
        report: Callable[[int, Floats, Floats], None],
    ) -> None:
        self.epoch = epoch.number
        self.round = epoch.start
        """The round in hand, or the next one."""
        self.mixing = False
        """Whether a round is in hand, waiting for shares."""
        self._run, self._index, self._learner = run, index, learner
        self._send, self._report = send, report
        self._horizon = 2 * limits.window_rounds(learner.terms.width)
        self._inbox: dict[int, dict[int, bytes]] = {}
        self._windows: deque[Window] = deque()
        self._next_window = epoch.start
        learner.seek(epoch.observed)
        self._state = pushsum.anchor(learner.scores[:, 0])

    @property
    def missing(self) -> list[int]:
        """The senders whose shares the round in hand still lacks."""
        if not self.mixing:
            return []
        arrived = self._inbox.get(self.round, {})
        return [sender for sender in self._senders[len(self._states)] if sender not in arrived]

    def add_window(self, window: Window) -> None:
        """Queue a window if it is the next one, and mix as far as possible."""
        if window.first != self._next_window:
            return
        _check(window, self._learner.terms.agents)
        self._next_window += len(window.out_degrees)
        self._windows.append(window)
        if not self.mixing:
            self._begin_window()
            self._mix()

    def add_share(self, share: Share) -> bool:
        """Take a share of this epoch, and mix as far as possible. False if it was of no use."""
        number = share.round
        if not self.round <= number < self.round + self._horizon:
            return False
        arrived = self._inbox.get(number)
        if arrived is None:
            arrived = self._inbox[number] = {}
        elif share.sender in arrived:
            return False
        arrived[share.sender] = share.values
        if number == self.round and self.mixing:
            self._mix()
        return True

    def _mix(self) -> None:
        while self.mixing:
            offset = len(self._states)
            senders = self._senders[offset]
            arrived = self._inbox.get(self.round, _NOTHING)
            for sender in senders:
                if sender not in arrived:
                    return
            self._inbox.pop(self.round, None)
            state = self._kept + self._growth[offset]
            for sender in senders:
                state += np.frombuffer(arrived[sender], FLOAT)
            self._state = state
            self._states.append(state)
            self.round += 1
            if offset + 1 < len(self._senders):
                self._push(self._targets[offset + 1])
            else:
                self._end_window()

    def _push(self, targets: list[int]) -> None:
        self._kept = pushsum.split(self._state, len(targets) + 1.0)
        data = encode_share(self._run, self.epoch, self.round, self._index, self._kept)
        for target in targets:
            self._send(target, data)

    def _begin_window(self) -> None:
        window = self._windows[0]
        self._targets = _by_round(window.out_degrees, window.targets)
        self._senders = _by_round(window.in_degrees, window.senders)
        growth = np.zeros((len(self._targets), len(self._state)))
        if window.observing:
            growth[:, 1:] = self._learner.advance(len(growth))[:, :, 0]
        self._growth = list(growth)
        self._states: list[Floats] = []
        self.mixing = True
        self._push(self._targets[0])

    def _end_window(self) -> None:
        window = self._windows.popleft()
        sampled = np.array([self._states[offset] for offset in window.samples])
        sampled = pushsum.first_trial(sampled.reshape(-1, len(self._state)), self._learner.terms)
        self._report(window.first, self._state, sampled)
        self.mixing = False
        if self._windows:
            self._begin_window()


_NOTHING: dict[int, bytes] = {}


def _by_round(degrees: Ints, neighbours: Ints) -> list[list[int]]:
    flat = neighbours.tolist()
    return [flat[start:end] for start, end in pairwise(accumulate(degrees.tolist(), initial=0))]


def _check(window: Window, agents: int) -> None:
    rounds = len(window.out_degrees)
    sides = (window.out_degrees, window.targets), (window.in_degrees, window.senders)
    sound = 0 < rounds <= limits.MAX_WINDOW_ROUNDS and _within(window.samples, rounds)
    for degrees, neighbours in sides:
        sound &= len(degrees) == rounds and _within(degrees, agents)
        sound &= degrees.sum() == len(neighbours) and _within(neighbours, agents)
    if not sound:
        raise WireError(f"the window from round {window.first} does not add up")


def _within(values: Ints, end: int) -> bool:
    return bool(((values >= 0) & (values < end)).all())
