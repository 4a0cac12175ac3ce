"""Averages over the steps between two lines of the log, and the watch on steps that fail."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import jax
import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.training.steps import Metrics

log = logging.getLogger(__name__)

_MAX_FAILURES_IN_A_ROW = 20
_ALWAYS_LOGGED = ("heatmap_loss", "field_loss", "adversarial_loss", "real_loss", "fake_loss")


class Meter:
    def __init__(self, batch_size: int, first_step: int = 1) -> None:
        self._batch_size, self._numbers = batch_size, count(first_step)
        self._failures = 0
        self._running: Metrics | None = None
        self.restart()

    def restart(self) -> None:
        self._steps: list[dict[str, float]] = []
        self._waited = 0.0
        self._started = time.perf_counter()

    @contextmanager
    def waiting_for_input(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._waited += time.perf_counter() - started

    def add(self, metrics: Metrics | None) -> None:
        """Take a step's metrics and read those of the step before, so that the device always has work queued."""
        finished, self._running = self._running, metrics
        if finished is None:
            return
        values = {name: float(value) for name, value in jax.device_get(finished).items()}
        self._steps.append(values)
        self._failures = self._failures + 1 if values["skipped"] else 0
        step = next(self._numbers)
        culprits = ", ".join(name for name, value in values.items() if not np.isfinite(value)) or "batch statistics"
        if self._failures == 1:
            log.warning(f"Step {step} gave non-finite {culprits}, and was skipped.")
        if self._failures >= _MAX_FAILURES_IN_A_ROW:
            raise UserError(
                f"{self._failures} steps in a row gave non-finite {culprits}. None of them was kept. "
                "Try a lower config.optimizer.learning_rate, or --precision float32, in another --workdir."
            )

    def summary(self) -> dict[str, float | None]:
        """Means since the last restart. A loss that the recipe does not have is 0."""
        self.add(None)
        seconds = time.perf_counter() - self._started
        good = [values for values in self._steps if not values["skipped"]]
        names = dict.fromkeys([*_ALWAYS_LOGGED, *self._steps[-1]])
        means = {name: float(np.mean([values.get(name, 0) for values in good])) if good else None for name in names}
        return means | {
            "k": self._steps[-1]["k"],
            "skipped": len(self._steps) - len(good),
            "examples_per_second": len(self._steps) * self._batch_size / seconds,
            "input_wait": self._waited / seconds,
        }
