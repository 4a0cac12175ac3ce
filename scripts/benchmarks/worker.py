"""The part that both sides of the benchmark share: take steps on request, and report their time."""

import json
import resource
import sys
import time
from collections.abc import Callable


def serve(take_steps: Callable[[int], None], facts: dict[str, object], started: float) -> None:
    """Read a count from each line of input and time that many steps. `take_steps` returns once they have finished."""
    take_steps(1)
    first_step = time.perf_counter() - started
    take_steps(2)  # memory and kernel choices settle
    _say(facts | {"first_step_seconds": first_step})
    for line in sys.stdin:
        began = time.perf_counter()
        take_steps(int(line))
        seconds = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        _say({"seconds": seconds, "host_bytes": peak})


def _say(message: dict[str, object]) -> None:
    print(f"RESULT {json.dumps(message)}", flush=True)
