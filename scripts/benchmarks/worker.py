"""The part that both sides of the benchmark share: take steps on request, and report their time."""

import json
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_STARTED = time.perf_counter()  # each worker imports this before its libraries


def serve(take_steps: Callable[[int], None], facts: Callable[[], dict[str, object]], lead_in: int = 0) -> None:
    """Read a count from each line of input and time that many steps. `take_steps` returns once they have finished.

    The untimed `lead_in` uses up the batches that were prepared between turns.
    """
    take_steps(1)
    first_step = time.perf_counter() - _STARTED
    take_steps(2)  # memory and kernel choices settle
    _say({"first_step_seconds": first_step})
    for line in sys.stdin:
        if lead_in:
            take_steps(lead_in)
        began = time.perf_counter()
        take_steps(int(line))
        _say({"seconds": time.perf_counter() - began})
    _say({"host_bytes": _peak_bytes()} | facts())  # in this order, as counting operations takes memory too


def _peak_bytes() -> int:
    """This process's peak, and on Linux what any processes that it started hold for themselves."""
    total = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    for children in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):
            for child in children.read_text().split():
                lines = Path(f"/proc/{child}/smaps_rollup").read_text().splitlines()
                total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))
    return total


def _say(message: dict[str, object]) -> None:
    print(f"RESULT {json.dumps(message)}", flush=True)
