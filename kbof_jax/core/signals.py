"""Letting a command save before Ctrl-C, SIGTERM or a closed terminal stops it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    """A signal stopped the command, after it had saved its work."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note signals in the list instead of acting on them. Only a second Ctrl-C acts at once.

    SIGTERM may come twice for one request, from a scheduler and from a launcher that passes it on.
    """
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # `nohup` ignores it
        numbers.append(signal.SIGHUP)
    previous = {number: signal.getsignal(number) for number in numbers if is_main}

    def note(number: int, _frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, previous[signal.SIGINT])

    for number in previous:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
