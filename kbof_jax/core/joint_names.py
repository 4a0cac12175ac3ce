"""What the names of joints say: their sides, their mirror images, and which of them mean the same."""

import re
from collections import Counter
from collections.abc import Sequence

Names = Sequence[str]

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# A lone letter is a name, not a side. The whole words count when glued on too, as in "frontleftpaw".
_SIDE = re.compile(r"(?!^.$)(?<![a-z])[lr](?![a-z])|left|right")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_NUMBER = re.compile(r"_?\d+$")
_COUNTING = re.compile(r"\d+|(?<![a-z])(?:[a-z]|near|far|ipsi|contra)(?![a-z])")
_MIDLINE_CHAINS = ("spine", "tail", "neck", "back", "body", "abdomen", "thorax")


def canonical_name(name: str) -> str:
    """`leftEye`, `Left Eye` and `left-eye` all become `left_eye`."""
    return re.sub(r"[\W_]+", "_", _WORD_BREAK.sub("_", name)).strip("_").lower()


def words_of(name: str) -> set[str]:
    return set(canonical_name(name).split("_"))


def side_of(name: str) -> str:
    """One of "l", "r", and "" where the name has no side."""
    return "".join(side[0] for side in _SIDE.findall(canonical_name(name))[:1])


def numbered_names(count: int) -> tuple[str, ...]:
    """For joints that have no names. CVAT numbers them the same way."""
    return tuple(str(number + 1) for number in range(count))


def are_only_numbers(names: Names) -> bool:
    """Whether the names, such as "3" or "new-point-3", say nothing of what the joints are."""
    return all(map(_NUMBER.search, names)) and len({_NUMBER.sub("", name) for name in names}) == 1


def match_joints(wanted: Names, known: Names) -> dict[int, int]:
    """For each wanted joint that has one, the known joint of that meaning: `eyeL` and `L Eye` are `left_eye`."""
    if sorted(wanted) == sorted(known):
        return {index: known.index(name) for index, name in enumerate(wanted)}
    if are_only_numbers(wanted):
        return {}
    ours, theirs = ([_meaning(name) for name in names] for names in (wanted, known))
    return {index: theirs.index(key) for index, key in enumerate(ours) if ours.count(key) == theirs.count(key) == 1}


def mirror_by_names(joints: Names) -> tuple[int, ...] | None:
    """The joint that each becomes in a mirror, or None where the names leave that unsure."""
    names = [canonical_name(name) for name in joints]
    mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in names]
    if mirrored == names or set(mirrored) != set(names) or len(set(names)) < len(names):
        return None
    if _may_hide_pairs([name for name, image in zip(names, mirrored, strict=True) if name == image]):
        return None
    return tuple(names.index(name) for name in mirrored)


def _may_hide_pairs(sideless: Names) -> bool:
    """Beside a clear pair, `fl_paw` and `fr_paw` or `wing1` and `wing2` would be mirrored as if on the midline."""
    stems = Counter(_COUNTING.sub("", name).replace("_", "") for name in sideless)
    if any(count > 1 and stem not in _MIDLINE_CHAINS for stem, count in stems.items()):
        return True
    return len({name.replace("r", "l") for name in sideless}) < len(sideless)


def _meaning(name: str) -> tuple[str, str]:
    return side_of(name), _SIDE.sub("", canonical_name(name), count=1).replace("_", "")
