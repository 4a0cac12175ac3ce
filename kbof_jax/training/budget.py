"""Turning `--minutes` into a number of steps."""

import logging
import math
import time
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np

from kbof_jax.core import hosts
from kbof_jax.inference.bottom_up import BottomUp
from kbof_jax.pipeline.batches import batches
from kbof_jax.training.method import TrainState
from kbof_jax.training.run import Run
from kbof_jax.training.steps import Phase
from kbof_jax.weights.model_file import Model

log = logging.getLogger(__name__)

_USABLE_SHARE = 0.97  # the rest is for pictures and checkpoints
_LONGEST_TRIAL = 20.0
_TRIAL_BATCHES = 8


def steps_within(run: Run, state: TrainState, deadline: float) -> int:
    """How many steps, with their validations, end by this `time.monotonic()`."""
    step_seconds = _time_step(run, state, seconds=min(_LONGEST_TRIAL, (deadline - time.monotonic()) / 40))
    validation_seconds = _time_validation(run, state) * len(state.candidates) / hosts.count()
    own = [step_seconds, validation_seconds, _USABLE_SHARE * (deadline - time.monotonic())]
    step_seconds, validation_seconds, left = hosts.gather("fitting the run into its time", own)[0]

    def fits(steps: int) -> bool:
        return steps * step_seconds + math.ceil(steps / run.eval_every(steps)) * validation_seconds <= left

    steps = max(1, int(left / step_seconds))
    while steps > 1 and not fits(steps):
        steps = int(0.99 * steps)
    if fits(steps):
        log.info(f"A step takes {step_seconds:.3g} s, so {steps} steps fit into the time.")
    else:
        log.warning("Starting up and validating take all the time given, so the run has one step. Give it more.")
    return steps


def _time_step(run: Run, state: TrainState, seconds: float) -> float:
    """Timed on a copy of the state, so that the run equals one that was given its `steps`."""
    run.step.wait()
    state = run.step.place(state)
    ends: list[float] = []
    with closing(batches(run.plan, range(10**9), run.settings.input.engine)) as stream:
        # The first steps claim memory and fill the input's queue.
        while any(hosts.gather("timing a step", len(ends) < 6 or ends[-1] - ends[2] < seconds)):
            state, _ = jax.block_until_ready(run.step(state, next(stream), Phase(rate=0.0)))
            ends.append(time.perf_counter())
    return (ends[-1] - ends[2]) / (len(ends) - 3)


def _time_validation(run: Run, state: TrainState) -> float:
    model = Model(run.info, state.generator_variables)
    predictor, examples = run.predictor(model), replace(run.plan, dataset=run.validation).examples
    sample = examples[np.arange(min(len(examples), _TRIAL_BATCHES * predictor.batch_size))]
    pictures = [run.validation.pictures[index] for index in sample.pictures]  # large ones cost more than the network
    for _ in range(2):  # the first compiles
        started = time.perf_counter()
        if isinstance(predictor, BottomUp):
            list(predictor.predict_files(pictures, flip_test=True))
        else:
            predictor.predict_files(pictures, sample.boxes, np.ones(len(sample)), flip_test=True)
    return (time.perf_counter() - started) * len(examples) / len(sample)
