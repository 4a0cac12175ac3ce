"""Score grouping alone: decode the perfect maps of a data set's validation pictures, at 512 pixels.

python scripts/grouping_ceiling.py coco-small
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np

from kbof_jax.codecs.candidates import find_peaks, pair_scores
from kbof_jax.codecs.crowd_maps import crowd_fields, crowd_heatmaps
from kbof_jax.codecs.grouping import group_people
from kbof_jax.core.crop import to_image
from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import Limbs, Skeleton
from kbof_jax.datasets.coco_results import Predictions
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.metrics.coco import score
from kbof_jax.pipeline.plan import Augmentation
from kbof_jax.pipeline.scene_plan import ScenePlan

INPUT_SIZE, MAP_SIZE, SIGMA, PEAKS = (512, 512), (128, 128), 2.0, 64


@partial(jax.jit, static_argnums=0)
def perfect_candidates(limbs: Limbs, keypoints: jax.Array, labelled: jax.Array) -> tuple[jax.Array, ...]:
    weights = labelled.astype(float)
    peaks, heights = find_peaks(crowd_heatmaps(keypoints, weights, MAP_SIZE, SIGMA)[0], PEAKS)
    return peaks, heights, pair_scores(crowd_fields(keypoints, weights, limbs, MAP_SIZE, SIGMA)[0], peaks, limbs)


def ceilings(dataset: Dataset, skeleton: Skeleton) -> dict[bool, dict]:
    """The scores without and with merging of pieces."""
    plan = ScenePlan(dataset, Augmentation(enabled=False), INPUT_SIZE, MAP_SIZE, batch_size=1, seed=0)
    found: dict[bool, list[tuple[int, Poses]]] = {False: [], True: []}
    for batch in map(plan.batch, range(len(plan.examples))):
        peaks, heights, pairs = jax.device_get(perfect_candidates(skeleton.limbs, batch.keypoints, batch.labelled))
        peaks = to_image(peaks.reshape(1, -1, 2), batch.request.windows, MAP_SIZE).reshape(peaks.shape)
        for merging, own in found.items():
            poses = group_people(peaks, heights, pairs, skeleton, merging)
            own.append((dataset.pictures.index(batch.request.pictures[0]), poses))

    def predictions(each: list[tuple[int, Poses]]) -> Predictions:
        pictures = np.concatenate([np.full(len(poses), picture) for picture, poses in each])
        return Predictions(pictures, Poses.joined([poses for _, poses in each]), np.zeros_like(pictures))

    return {merging: score(predictions(own), dataset)[0] for merging, own in found.items()}


def main() -> None:
    dataset = open_for_evaluation(Source(Path(sys.argv[1])))
    plain = dataset.skeleton
    skipping = tuple((a, b) for a, b in np.argwhere(np.triu(plain.hops == 2)).tolist())
    for skeleton in (plain, replace(plain, limbs=plain.limbs + skipping)):
        for merging, scores in ceilings(dataset, skeleton).items():
            pieces = "merged" if merging else "left apart"
            print(f"{len(skeleton.limbs)} limbs, pieces {pieces}: AP {scores['AP']:.3f}, AR {scores['AR']:.3f}")


if __name__ == "__main__":
    main()
