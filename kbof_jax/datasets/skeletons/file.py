"""The skeleton file, which overrides what the labels say. It is YAML or JSON, and names joints by their names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from kbof_jax.core.errors import UserError, suggest
from kbof_jax.core.files import read_json, read_yaml
from kbof_jax.core.joint_names import match_joints, mirror_by_names
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.datasets.json_records import by_text, texts
from kbof_jax.datasets.skeletons.stated import check_names, distinct_limbs, read_sigmas, with_known_tables

_KEYS = ("joints", "limbs", "flip_pairs", "sigmas")
_NEVER = "never"
_HEADER = f"""\
# Edit this, then pass it as --skeleton or save it as skeleton.yaml in the data set's folder. Every key is optional.
# joints:     a name for each, in the labels' order
# limbs:      pairs of joints, as in [[head, tail]]
# flip_pairs: pairs that swap in a mirror; [] mirrors with no swap, and `{_NEVER}` does not mirror
# sigmas:     each joint's tolerance in AP, or one for all
"""


def apply_skeleton_file(skeleton: Skeleton, path: Path) -> Skeleton:
    stated, old_names = (read_json if path.suffix.lower() == ".json" else read_yaml)(path) or {}, skeleton.joints
    if not isinstance(stated, dict):
        raise UserError(f"{path} is no skeleton file, which has the keys {', '.join(_KEYS)}. `kbof check` writes one.")
    for key in stated.keys() - set(_KEYS):
        raise UserError(f"{path} has the unknown key '{key}'. {suggest(key, _KEYS)}")
    if "joints" in stated:
        skeleton = _renamed(skeleton, texts(stated["joints"], f"{path}: 'joints'"), path)
    joints = skeleton.joints
    known = by_text(old_names) | by_text(joints)  # so that renaming the joints is one edit
    if "limbs" in stated:
        skeleton = replace(skeleton, limbs=distinct_limbs(_pairs(stated["limbs"], known, f"{path}: 'limbs'")))
    if "flip_pairs" in stated:
        skeleton = replace(
            skeleton, stated_mirror=_mirror(stated["flip_pairs"], joints, known, f"{path}: 'flip_pairs'")
        )
    if "sigmas" in stated:
        sigmas = stated["sigmas"] if isinstance(stated["sigmas"], list) else [stated["sigmas"]] * len(joints)
        skeleton = replace(skeleton, sigmas=read_sigmas(sigmas, len(joints), f"{path}: 'sigmas'"))
    return skeleton


def skeleton_facts(skeleton: Skeleton) -> dict[str, Any]:
    """The skeleton under the file's keys."""
    return {
        "joints": list(skeleton.joints),
        "limbs": skeleton.named(skeleton.limbs),
        "flip_pairs": _NEVER if skeleton.mirror_joints is None else skeleton.named(skeleton.flip_pairs),
        "sigmas": list(skeleton.sigmas),
    }


def skeleton_text(skeleton: Skeleton) -> str:
    """What is only a default is left out, so that it does not override what better names would give."""
    defaults = {
        "flip_pairs": skeleton.mirror_joints is None and skeleton.stated_mirror is None,
        "sigmas": not skeleton.has_own_sigmas,
    }
    facts = {key: value for key, value in skeleton_facts(skeleton).items() if not defaults.get(key)}
    return _HEADER + yaml.safe_dump(facts, default_flow_style=None, sort_keys=False, allow_unicode=True, width=110)


def _renamed(skeleton: Skeleton, names: tuple[str, ...], path: Path) -> Skeleton:
    if len(names) != len(skeleton.joints):
        raise UserError(f"{path} names {len(names)} joints, but the labels have {len(skeleton.joints)}. Name each one.")
    check_names(names, str(path))
    for ours, theirs in match_joints(names, skeleton.joints).items():
        if ours != theirs:
            raise UserError(
                f"{path} has '{names[ours]}' as joint {ours + 1}, but the labels have it as joint {theirs + 1}. "
                "List the joints in the labels' order."
            )
    return skeleton if names == skeleton.joints else with_known_tables(replace(skeleton, joints=names))


def _pairs(value: object, known: dict[str, int], where: str) -> list[tuple[int, int]]:
    if not isinstance(value, list) or any(len(texts(pair, f"{where}: each pair")) != 2 for pair in value):
        raise UserError(f"{where} must be a list of pairs of joint names, such as [[head, tail]].")
    for name in (str(name) for pair in value for name in pair):
        if name not in known:
            raise UserError(f"{where} has '{name}', which is no joint's name. {suggest(name, known)}")
    return [(known[str(a)], known[str(b)]) for a, b in value]


def _mirror(value: object, joints: tuple[str, ...], known: dict[str, int], where: str) -> tuple[int, ...]:
    if value == _NEVER:
        return ()
    table = list(range(len(joints)))
    for a, b in distinct_limbs(_pairs(value, known, where)):
        if (table[a], table[b]) != (a, b):
            raise UserError(f"{where} has {joints[a]} or {joints[b]} in two pairs. A joint has one mirror image.")
        table[a], table[b] = b, a
    for joint, image in enumerate(mirror_by_names(joints) or ()):
        if table[joint] == joint != image:
            raise UserError(f"{where} leaves {joints[joint]} and {joints[image]} unswapped. List every pair.")
    return tuple(table)
