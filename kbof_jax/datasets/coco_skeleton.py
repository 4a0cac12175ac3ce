"""The skeleton that a COCO category describes."""

from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO, DEFAULT_SIGMA, Skeleton, canonical_name
from kbof_jax.datasets.json_records import numbers


def read_skeleton(category: dict[str, Any], path: Path) -> tuple[Skeleton, list[str]]:
    """The skeleton, and notes on what had to be assumed."""
    if not isinstance(category["keypoints"], list):
        raise UserError(f"{path}: the category's 'keypoints' must be a list of joint names.")
    joints = tuple(str(name) for name in category["keypoints"])
    names = [canonical_name(name) for name in joints]
    if len(set(joints)) < len(joints):
        raise UserError(f"{path}: two joints of the category have the same name. Give each its own.")
    if sorted(names) == sorted(COCO.joints):  # by name alone, never by count or position
        order = [names.index(name) for name in COCO.joints]
        limbs = tuple((order[a], order[b]) for a, b in COCO.limbs)
        return Skeleton(joints, limbs, tuple(COCO.sigmas[COCO.joints.index(name)] for name in names)), []

    skeleton = Skeleton(
        joints, _read_limbs(category.get("skeleton") or [], len(joints), path), (DEFAULT_SIGMA,) * len(joints)
    )
    notes = [f"These are not COCO's joints, so OKS uses a sigma of {DEFAULT_SIGMA} for each."]
    if skeleton.mirror_joints is None:
        notes.append("The joints' names give no clear left and right pairs, so nothing is flipped.")
    dropped = len(category.get("skeleton") or []) - len(skeleton.limbs)
    if dropped:
        notes.append(f"{dropped} limbs are repeats or name no two joints, and were left out.")
    return skeleton, notes


def _read_limbs(pairs: object, joints: int, path: Path) -> tuple[tuple[int, int], ...]:
    if not isinstance(pairs, list):
        raise UserError(f"{path}: the category's 'skeleton' must be a list of pairs of joint numbers.")
    ends = [numbers(pair, (2,), f"{path}: each limb of 'skeleton'").astype(int).tolist() for pair in pairs]
    first_number = 0 if any(0 in pair for pair in ends) else 1
    limbs = {frozenset((a, b)): (a - first_number, b - first_number) for a, b in ends if a != b}
    return tuple(limb for limb in limbs.values() if min(limb) >= 0 and max(limb) < joints)
