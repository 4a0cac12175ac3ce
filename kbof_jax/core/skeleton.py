"""Named joints and the limbs between them. Mirror tables come from the names, unless they are stated."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.joint_names import mirror_by_names, side_of, words_of

Limbs = tuple[tuple[int, int], ...]

DEFAULT_SIGMA = 0.05


@dataclass(frozen=True)
class Skeleton:
    joints: tuple[str, ...]
    limbs: Limbs
    sigmas: tuple[float, ...]  # each joint's tolerance in OKS
    # The joint that each becomes in a mirror. None leaves that to the names, and () says never to mirror.
    stated_mirror: tuple[int, ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        count = len(self.joints)
        if not count or len(self.sigmas) != count or any(not 0 <= end < count for limb in self.limbs for end in limb):
            raise UserError(f"A skeleton of {count} joints has limbs or sigmas for other joints. Check its file.")
        if self.stated_mirror and not is_mirror(self.stated_mirror, count):
            raise UserError(f"A skeleton of {count} joints has flip pairs that do not pair up. Check its file.")

    @cached_property
    def sides(self) -> tuple[str, ...]:
        """For each joint "l", "r", or "" where its name has no side."""
        return tuple(map(side_of, self.joints))

    @property
    def is_human(self) -> bool:
        """Whether it has a person's arms. Other animals' skeletons name paws and hooves."""
        words = {word for name in self.joints for word in words_of(name)}
        return {"shoulder", "elbow", "wrist"} <= words

    @cached_property
    def mirror_joints(self) -> tuple[int, ...] | None:
        """The joint that each becomes in a mirror, or None where that is unsure."""
        return mirror_by_names(self.joints) if self.stated_mirror is None else self.stated_mirror or None

    @property
    def flip_pairs(self) -> list[tuple[int, int]]:
        return [(joint, image) for joint, image in enumerate(self.mirror_joints or ()) if joint < image]

    @property
    def has_own_sigmas(self) -> bool:
        return set(self.sigmas) != {DEFAULT_SIGMA}

    @cached_property
    def hops(self) -> np.ndarray:
        """How many limbs lie between each two joints: infinitely many where none connect them."""
        hops = np.where(np.eye(len(self.joints)), 0, np.inf)
        for a, b in self.limbs:
            hops[a, b] = hops[b, a] = a != b
        for joint in range(len(hops)):
            hops = np.minimum(hops, hops[:, joint, None] + hops[joint])
        return hops

    def enough(self, joints: int) -> int:
        """So many joints, or half of a small skeleton."""
        return min(joints, (len(self.joints) + 1) // 2)

    def named(self, pairs: Iterable[tuple[int, int]]) -> list[list[str]]:
        return [[self.joints[a], self.joints[b]] for a, b in pairs]

    @cached_property
    def mirror_limbs(self) -> tuple[tuple[int, bool], ...] | None:
        """The limb that each becomes in a mirror and whether it then runs backwards, or None if one has no image."""
        mirror = self.mirror_joints
        if mirror is None:
            return None
        known = {(b, a): (index, True) for index, (a, b) in enumerate(self.limbs)}
        known |= {limb: (index, False) for index, limb in enumerate(self.limbs)}
        mirrored = [(mirror[a], mirror[b]) for a, b in self.limbs]
        return tuple(known[limb] for limb in mirrored) if set(mirrored) <= set(known) else None


def is_mirror(table: tuple[int, ...], joints: int) -> bool:
    """Whether the table swaps joints in pairs, and leaves the others alone."""
    return sorted(table) == list(range(joints)) and all(table[image] == joint for joint, image in enumerate(table))


_COCO_PAIRED_SIGMAS = {
    "eye": 0.025,
    "ear": 0.035,
    "shoulder": 0.079,
    "elbow": 0.072,
    "wrist": 0.062,
    "hip": 0.107,
    "knee": 0.087,
    "ankle": 0.089,
}
_COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma for part, sigma in _COCO_PAIRED_SIGMAS.items() for side in ("left", "right")
}
_COCO_LIMBS = """
    left_ankle-left_knee left_knee-left_hip right_ankle-right_knee right_knee-right_hip left_hip-right_hip
    left_shoulder-left_hip right_shoulder-right_hip left_shoulder-right_shoulder left_shoulder-left_elbow
    right_shoulder-right_elbow left_elbow-left_wrist right_elbow-right_wrist left_eye-right_eye nose-left_eye
    nose-right_eye left_eye-left_ear right_eye-right_ear left_ear-left_shoulder right_ear-right_shoulder
"""
_COCO_JOINTS = tuple(_COCO_SIGMAS)

COCO = Skeleton(
    joints=_COCO_JOINTS,
    limbs=tuple(
        (_COCO_JOINTS.index(a), _COCO_JOINTS.index(b)) for a, b in (limb.split("-") for limb in _COCO_LIMBS.split())
    ),
    sigmas=tuple(_COCO_SIGMAS.values()),
)

_MPII_JOINTS = """
    right_ankle right_knee right_hip left_hip left_knee left_ankle pelvis thorax upper_neck head_top
    right_wrist right_elbow right_shoulder left_shoulder left_elbow left_wrist
"""
_MPII_CHAINS = ((0, 1, 2, 6, 3, 4, 5), (6, 7, 8, 9), (8, 12, 11, 10), (8, 13, 14, 15))

MPII = Skeleton(
    joints=tuple(_MPII_JOINTS.split()),
    limbs=tuple(limb for chain in _MPII_CHAINS for limb in pairwise(chain)),
    sigmas=(DEFAULT_SIGMA,) * 16,
)
