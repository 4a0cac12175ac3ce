"""The skeleton that labels state, in a COCO category or a YOLO description."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError
from kbof_jax.core.joint_names import match_joints, mirror_by_names
from kbof_jax.core.skeleton import COCO, DEFAULT_SIGMA, MPII, Limbs, Skeleton, is_mirror
from kbof_jax.datasets.json_records import numbers, texts


def stated_skeleton(joints: tuple[str, ...], facts: dict[str, Any], path: Path) -> tuple[Skeleton, list[str]]:
    """The skeleton, and notes on what was not believed. It has no limbs where the labels give no usable ones."""
    mirror, notes = _read_mirror(facts.get("flip_idx") or [], joints, f"{path}: 'flip_idx'")
    skeleton = with_known_tables(Skeleton(joints, (), (DEFAULT_SIGMA,) * len(joints), mirror))
    if not skeleton.limbs:
        limbs, doubts = _read_limbs(facts.get("skeleton") or [], joints)
        skeleton, notes = replace(skeleton, limbs=limbs), notes + doubts
    for key in ("sigmas", "kpt_oks_sigmas"):
        if facts.get(key):
            skeleton = replace(skeleton, sigmas=read_sigmas(facts[key], len(joints), f"{path}: '{key}'"))
    return skeleton, notes


def with_known_tables(skeleton: Skeleton) -> Skeleton:
    """COCO's or MPII's limbs and sigmas for joints that are theirs: by name, and never by count or position."""
    for known in (COCO, MPII):
        ours = match_joints(known.joints, skeleton.joints)
        if len(ours) == len(known.joints) == len(skeleton.joints):
            sigmas = tuple(known.sigmas[joint] for joint in sorted(ours, key=ours.__getitem__))
            limbs = tuple((ours[a], ours[b]) for a, b in known.limbs)
            return replace(skeleton, limbs=limbs, sigmas=skeleton.sigmas if skeleton.has_own_sigmas else sigmas)
    return skeleton


def check_names(joints: tuple[str, ...], where: str) -> None:
    for name in joints:
        if joints.count(name) > 1:
            raise UserError(f"{where}: two joints have the name '{name}'. Give each its own, there or with --skeleton.")


def read_sigmas(value: object, joints: int, where: str) -> tuple[float, ...]:
    sigmas = numbers(texts(value, where), (joints,), where)
    if not ((sigmas > 0) & (sigmas <= 1)).all():
        raise UserError(f"{where} must each lie above 0 and at most at 1. COCO's lie between 0.025 and 0.107.")
    return tuple(sigmas.tolist())


def distinct_limbs(limbs: list[tuple[int, int]]) -> Limbs:
    return tuple({frozenset(limb): limb for limb in limbs if limb[0] != limb[1]}.values())


def _read_limbs(pairs: Any, joints: tuple[str, ...]) -> tuple[Limbs, list[str]]:
    def number(end: Any) -> int:
        return joints.index(end) + 1 if isinstance(end, str) and not end.isdecimal() else int(end)

    try:
        ends = [(number(a), number(b)) for a, b in pairs]
    except TypeError, ValueError, OverflowError:
        return (), ["The labels' limbs are not pairs of joints, so none of them is used."]
    first = 0 if any(0 in pair for pair in ends) else 1
    if strays := sum(not 0 <= end - first < len(joints) for pair in ends for end in pair):
        # Such a list was copied from another skeleton, so its other limbs are no better.
        return (), [f"The labels' limbs name joints that do not exist, {strays} times, so none of them is used."]
    limbs = distinct_limbs([(a - first, b - first) for a, b in ends])
    notes = ["The labels' limbs count joints from 0, and were read so."] * (first == 0)
    if dropped := len(ends) - len(limbs):
        notes.append(f"{dropped} limbs are repeats or join a joint to itself, and were left out.")
    return limbs, notes


def _read_mirror(value: object, joints: tuple[str, ...], where: str) -> tuple[tuple[int, ...] | None, list[str]]:
    words, by_names = texts(value, where), mirror_by_names(joints)
    table = tuple(int(image) for image in numbers(words, (len(words),), where))
    if not table or table == by_names:
        return None, []
    if not is_mirror(table, len(joints)):
        return None, [f"flip_idx does not pair up the {len(joints)} joints, so it is not used."]
    if table == tuple(range(len(joints))):
        return None, ["flip_idx swaps no joints, which is also what tools write when nobody set it, so it is not used."]
    return ((), ["flip_idx and the joints' names disagree on left and right."]) if by_names else (table, [])
