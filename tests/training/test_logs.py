import gc
import resource
import sys

import pytest

from kbof_jax.training.logs import Logs


def test_the_events_file_is_closed_on_a_full_disk(tmp_path, monkeypatch):
    """One left open would print a traceback when Python finalises it."""
    monkeypatch.setattr(sys, "unraisablehook", (lost := []).append)
    logs, limits = Logs(tmp_path, 0, 10), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            logs.write_numbers(1, {"k": 0.5})
        with pytest.raises(OSError, match="too large"):
            logs.close()
        del logs
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not lost
