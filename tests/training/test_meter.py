import pytest

from kbof_jax.core.errors import UserError
from kbof_jax.training.meter import Meter

FAILED = {"heatmap_loss": float("nan"), "k": 0.2, "skipped": True}


def test_means_leave_out_skipped_steps():
    meter = Meter(batch_size=4)
    for metrics in (
        {"heatmap_loss": 1.0, "k": 0.1, "skipped": False},
        {"heatmap_loss": 3.0, "k": 0.2, "skipped": False},
    ):
        meter.add(metrics)
    meter.add(FAILED)
    summary = meter.summary()
    assert [summary[name] for name in ("heatmap_loss", "real_loss", "k", "skipped")] == [2.0, 0.0, 0.2, 1]


def test_a_run_that_keeps_failing_stops_with_the_cause():
    meter = Meter(batch_size=4)
    with pytest.raises(UserError, match="20 steps in a row gave non-finite heatmap_loss"):
        for _ in range(30):
            meter.add(FAILED)
