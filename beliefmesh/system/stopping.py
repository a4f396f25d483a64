"""Makes SIGTERM and SIGHUP stop a command as Ctrl-C does, and never with a traceback."""

import _thread
import os
import signal
import sys
import threading
from typing import Self

_NAMES = "SIGINT", "SIGTERM", "SIGHUP"  # Windows lacks the last
_RETRY_SECONDS = 0.01


class Stopped(KeyboardInterrupt):
    """Asked to stop. The exit status is 128 plus the signal's number, as in a shell."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


class StopSignals:
    """While entered, a request to stop raises Stopped. An ignored signal stays ignored."""

    def __init__(self) -> None:
        self.received: int | None = None
        """The signal, in case a library turns Stopped into an error of its own."""
        main = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in _NAMES if main and hasattr(signal, name)]
        self._before = {
            number: handler
            for number in numbers
            if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None)
        }
        self._hook = sys.unraisablehook
        self._status: int | None = None

    def __enter__(self) -> Self:
        sys.unraisablehook = self._try_again
        for number in self._before:
            signal.signal(number, self._stop)
        return self

    def __exit__(self, *_: object) -> None:
        if self._status is None:
            sys.unraisablehook = self._hook
            for number, handler in self._before.items():
                signal.signal(number, handler)

    def keep_until_exit(self, status: int) -> None:
        """All is done and said. From now on, a signal only cuts Python's exit short."""
        self._status = status

    def _stop(self, number: int, _: object) -> None:
        if self._status is not None:
            os._exit(self._status)
        # `timeout` and systemd send two signals, and the second must not spoil the saving.
        # A person who presses Ctrl-C again means it.
        if self.received is None or number == signal.SIGINT:
            self.received = number
            raise Stopped(number)

    def _try_again(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that strikes in a finaliser, such as those of imports."""
        if isinstance(lost.exc_value, Stopped):
            self.received = None
            threading.Timer(_RETRY_SECONDS, _signal_main, [lost.exc_value.number]).start()
        else:
            self._hook(lost)


def _signal_main(number: int) -> None:
    if sys.platform == "win32":
        _thread.interrupt_main(signal.Signals(number))
    else:  # a real signal also ends a wait
        signal.pthread_kill(threading.main_thread().ident or 0, number)
