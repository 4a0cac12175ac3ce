"""Named joints and the limbs between them. Every mirror table is derived from the names."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from kbof_jax.core.errors import UserError

DEFAULT_SIGMA = 0.05

_SIDE = re.compile(r"(?!^.$)(?<![a-z])(left|right|l|r)(?![a-z])")  # a lone letter is a name, not a side
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def canonical_name(name: str) -> str:
    """`leftEye`, `Left Eye` and `left-eye` all become `left_eye`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").lower()


@dataclass(frozen=True)
class Skeleton:
    joints: tuple[str, ...]
    limbs: tuple[tuple[int, int], ...]
    sigmas: tuple[float, ...]  # each joint's tolerance in OKS

    def __post_init__(self) -> None:
        count = len(self.joints)
        if not count or len(self.sigmas) != count or any(not 0 <= end < count for limb in self.limbs for end in limb):
            raise UserError(f"A skeleton of {count} joints has limbs or sigmas for other joints. Check its file.")

    @cached_property
    def sides(self) -> tuple[str, ...]:
        """For each joint "l", "r", or "" where its name has no side."""
        found = (_SIDE.search(canonical_name(name)) for name in self.joints)
        return tuple(match[0][0] if match else "" for match in found)

    @property
    def is_human(self) -> bool:
        """Whether it has a person's arms. Other animals' skeletons name paws and hooves."""
        words = {word for name in self.joints for word in canonical_name(name).split("_")}
        return {"shoulder", "elbow", "wrist"} <= words

    @cached_property
    def mirror_joints(self) -> tuple[int, ...] | None:
        """The joint that each becomes in a mirror, or None where the names leave that unsure."""
        names = [canonical_name(name) for name in self.joints]
        mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in names]
        if mirrored == names or set(mirrored) != set(names) or len(set(names)) < len(names):
            return None
        return tuple(names.index(name) for name in mirrored)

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
