"""How often `kbof compare`'s interval covers the true difference in AP, and how long it takes on 5,000 pictures.

python scripts/simulate_intervals.py
"""

import time

import numpy as np

from kbof_jax.metrics.outcomes import Outcomes, interval, joint_outcomes

POPULATION = 100_000


def two_models(random: np.random.Generator, pictures: int, thresholds: int, strays: float = 1) -> list[Outcomes]:
    """The second is a little better. Both find the same pictures and subjects hard, as real models do."""
    subjects = random.geometric(0.4, pictures)
    owners = np.repeat(np.arange(pictures), subjects)
    ease = random.normal(0, 0.1, pictures)[owners] + random.normal(0, 0.1, len(owners))
    models = []
    for skill in (0.74, 0.76):
        false = random.integers(pictures, size=int(strays * pictures))
        similarity = np.concatenate([skill + ease + random.normal(0, 0.05, len(owners)), np.zeros(len(false))])
        order = np.argsort(-(similarity + random.normal(0, 0.3, len(similarity))))
        is_true = similarity[order] >= np.linspace(0.5, 0.95, 2 + thresholds)[1:-1, None]
        found = (similarity[: len(owners)] > 0.7)[:, None]
        of_joints = joint_outcomes(found, np.ones_like(found), np.ones(1, bool), owners, pictures)
        places = np.concatenate([owners, false])[order]
        parts = subjects[None], places, np.zeros_like(places), is_true, ~is_true
        models.append(Outcomes(of_joints.hits, of_joints.labelled, of_joints.in_mean, *parts))
    return models


def coverage(pictures: int, trials: int, thresholds: int = 10) -> float:
    random, covered = np.random.default_rng(0), 0
    first, second = (
        own.scores(np.ones((1, POPULATION)))["AP"][0] for own in two_models(random, POPULATION, thresholds)
    )
    for _ in range(trials):
        before, after = (own.resampled_scores()["AP"] for own in two_models(random, pictures, thresholds))
        low, high = interval(after - before) or (0, 0)
        covered += low <= second - first <= high
    return covered / trials


def main() -> None:
    models, started = two_models(np.random.default_rng(0), 5000, 10, strays=17.5), time.perf_counter()
    for own in models:
        own.resampled_scores()
    print(f"5,000 pictures with 20 poses each: {time.perf_counter() - started:.1f} s")
    for pictures in (20, 300):
        print(f"{pictures} pictures: {coverage(pictures, trials=200):.1%} of 200 intervals cover the truth")


if __name__ == "__main__":
    main()
