"""Skeletons drawn over pictures: left in orange, right in blue, and unsure joints left out."""

from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Float

from kbof_jax.core.joint_names import words_of
from kbof_jax.core.poses import DRAWN_JOINT, SURE_JOINT, Poses
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.images import Pixels

_SIDE_COLOURS = {"l": (255, 150, 30), "r": (40, 200, 255), "": (245, 245, 245)}
_OUTLINE = (20, 20, 20)
_SUBPIXEL_BITS = 4
_FACE = {"nose", "eye", "ear"}
_TAG_COLOURS = ((255, 215, 0), (130, 255, 130), (255, 150, 220), (150, 220, 255), (255, 170, 130), (205, 180, 255))


def draw_poses(pixels: Pixels, poses: Poses, skeleton: Skeleton) -> Pixels:
    """A copy with every pose on it. Lines grow with the subject, and large subjects lie on top."""
    canvas, longest = pixels.copy(), max(pixels.shape[:2])
    sizes = np.hypot(poses.boxes[:, 2], poses.boxes[:, 3])
    for index in np.argsort(sizes):
        width = max(1, round(np.clip(sizes[index] / 110, longest / 700, longest / 170)))
        _draw(canvas, poses.keypoints[index], poses.keypoint_scores[index], skeleton, width)
        if poses.track_ids is not None:
            _tag(canvas, int(poses.track_ids[index]), poses.keypoints[index, poses.keypoint_scores[index] > SURE_JOINT])
    return canvas


def draw_pose(
    pixels: Pixels, keypoints: Float[np.ndarray, "j 2"], scores: Float[np.ndarray, " j"], skeleton: Skeleton
) -> Pixels:
    """A copy of a crop, with one thin skeleton on it."""
    canvas = pixels.copy()
    _draw(canvas, keypoints, scores, skeleton, width=1)
    return canvas


def _tag(canvas: Pixels, number: int, joints: np.ndarray) -> None:
    """A track's number, above the joints and inside the picture."""
    text, font, scale = str(number), cv2.FONT_HERSHEY_SIMPLEX, max(0.4, max(canvas.shape[:2]) / 1000)
    (width, height), rim = cv2.getTextSize(text, font, scale, 1)[0], round(4 * scale)
    size = np.array([width, height]) + 2 * rim
    wanted = np.array([joints[:, 0].mean() - size[0] / 2, joints[:, 1].min() - 2 * size[1]])
    left, top = np.minimum(wanted, canvas.shape[1::-1] - size).clip(0).astype(int).tolist()
    canvas[top : top + size[1], left : left + size[0]] = _TAG_COLOURS[(number - 1) % len(_TAG_COLOURS)]
    cv2.putText(canvas, text, (left + rim, top + rim + height), font, scale, _OUTLINE, 1, cv2.LINE_AA)


@lru_cache(maxsize=8)
def _read_names(skeleton: Skeleton) -> tuple[tuple[str, ...], list[bool]]:
    """Each joint's side, and whether it is on the face."""
    return skeleton.sides, [bool(_FACE & words_of(name)) for name in skeleton.joints]


def _draw(canvas: Pixels, keypoints: np.ndarray, scores: np.ndarray, skeleton: Skeleton, width: int) -> None:
    (sides, on_face), sure = _read_names(skeleton), scores > DRAWN_JOINT
    points = [tuple(point) for point in np.round(keypoints.clip(-1e6, 1e6) * 2**_SUBPIXEL_BITS).astype(int).tolist()]
    limbs = [(a, b) for a, b in skeleton.limbs if sure[a] and sure[b]]
    dots = [(joint, joint) for joint in np.flatnonzero(sure)]
    rim = 2 * max(1, width // 3)
    for ends, thickness in ((limbs, width), (dots, 2 * width + 1)):
        for is_outline in (True, False):
            for a, b in ends:
                own = max(1, round(0.55 * thickness)) if on_face[a] or on_face[b] else thickness
                side = sides[a] or sides[b] if "" in (sides[a], sides[b]) or sides[a] == sides[b] else ""
                colour = _OUTLINE if is_outline else _SIDE_COLOURS[side]
                cv2.line(canvas, points[a], points[b], colour, own + rim * is_outline, cv2.LINE_AA, _SUBPIXEL_BITS)
