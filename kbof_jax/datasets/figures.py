"""Generated articulated figures with COCO's joints, saved as a COCO data set.

Pose, build, size, clothes and background all vary. Both sides of a figure look alike and nothing marks a joint, so a
network has to learn the body's shape. Figures face the viewer, which is what tells left from right.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from kbof_jax.core.files import make_folder, write_json
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.records import VISIBLE
from kbof_jax.media.images import Pixels, encode_image

_SIDE = 128
_SUBPIXEL_BITS = 4
_SPLITS = ("train", "val")

Points = dict[str, np.ndarray]


def write_figures(folder: Path, training: int, validation: int, seed: int) -> None:
    """Write both splits under `folder`, each from its own stream of random numbers."""
    make_folder(folder / "annotations")
    for stream, (split, count) in enumerate(zip(_SPLITS, (training, validation), strict=True)):
        make_folder(folder / split)
        images, annotations = [], []
        for index in range(1, count + 1):
            pixels, annotation = draw_figure(np.random.default_rng([seed, stream, index]))
            (folder / split / f"{index}.jpg").write_bytes(encode_image(pixels, ".jpg"))
            images.append({"id": index, "file_name": f"{index}.jpg", "width": _SIDE, "height": _SIDE})
            annotations.append({"id": index, "image_id": index, "category_id": 1, **annotation})
        category = {"id": 1, "name": "person", "keypoints": COCO.joints, "skeleton": np.add(COCO.limbs, 1).tolist()}
        document = {"images": images, "annotations": annotations, "categories": [category]}
        write_json(folder / "annotations" / f"person_keypoints_{split}.json", document, indent=None)


def draw_figure(random: np.random.Generator) -> tuple[Pixels, dict[str, Any]]:
    """A picture of one figure, and its COCO annotation."""
    points, head_radius = _pose(random)
    cloud = np.array(list(points.values()))
    extent = np.ptp(cloud, axis=0) + 2 * head_radius
    scale = random.uniform(0.6, 0.95) * _SIDE / extent.max()
    corner = random.uniform(0, _SIDE - scale * extent)
    points = {name: corner + scale * (point - cloud.min(axis=0) + head_radius) for name, point in points.items()}

    pixels, silhouette = _background(random), np.zeros((_SIDE, _SIDE), np.uint8)
    backdrop = pixels.mean(axis=(0, 1))
    colours = {part: _colour_unlike(backdrop, random) for part in ("skin", "hair", "shirt", "sleeves", "trousers")}
    for part, outline, width in _strokes(points, scale, scale * head_radius, random):
        _paint(pixels, outline, width, colours[part])
        _paint(silhouette, outline, width, [255])
    covered = (silhouette > 127).astype(np.uint8)
    keypoints = [value for name in COCO.joints for value in (*points[name].round(2).tolist(), VISIBLE)]
    return pixels, {
        "keypoints": keypoints,
        "num_keypoints": len(COCO.joints),
        "bbox": cv2.boundingRect(covered),
        "area": int(covered.sum()),
        "iscrowd": 0,
    }


def _towards(degrees: float) -> np.ndarray:
    """The unit vector at an angle from straight down, turning towards the picture's right."""
    return np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])


def _pose(random: np.random.Generator) -> tuple[Points, float]:
    """Named points in torso lengths, and the head's radius."""
    lean = random.uniform(-25, 25)
    tilt, head_radius = lean + random.uniform(-20, 20), random.uniform(0.27, 0.33)
    neck = -_towards(lean)
    head = neck - 1.35 * head_radius * _towards(tilt)
    down, sideways = head_radius * _towards(tilt), head_radius * _towards(tilt + 90)
    points = {"neck": neck, "head": head, "crown": head - 0.3 * down, "nose": head + 0.25 * down}
    shoulders, hips, arm, leg = random.uniform([0.3, 0.18, 0.5, 0.65], [0.4, 0.26, 0.65, 0.85])
    for side, outward in (("left", 1), ("right", -1)):
        across = outward * _towards(lean + 90)
        upper_arm, thigh = lean + outward * random.uniform(10, 150), lean + outward * random.uniform(-5, 55)
        shoulder, hip = neck + shoulders * across, hips * across
        elbow, knee = shoulder + arm * _towards(upper_arm), hip + leg * _towards(thigh)
        side_points = {
            "eye": head + outward * 0.4 * sideways - 0.1 * down,
            "ear": head + outward * 0.95 * sideways,
            "shoulder": shoulder,
            "elbow": elbow,
            "wrist": elbow + 0.9 * arm * _towards(upper_arm + random.uniform(-90, 90)),
            "hip": hip,
            "knee": knee,
            "ankle": knee + 0.95 * leg * _towards(thigh + outward * random.uniform(-60, 20)),
        }
        points |= {f"{side}_{name}": point for name, point in side_points.items()}
    return points, head_radius


def _strokes(
    points: Points, scale: float, head_radius: float, random: np.random.Generator
) -> list[tuple[str, list[np.ndarray], float]]:
    """The part, outline and width in pixels of each shape, from back to front."""
    width = scale * random.uniform(0.17, 0.25)
    strokes = []
    for part, chain, girth in (("trousers", "hip knee ankle", 1.25), ("sleeves", "shoulder elbow wrist", 1.0)):
        length = random.uniform(0.3, 2.0)  # clothes end anywhere along a limb, so a hem marks no joint
        for side in ("left", "right"):
            limb = np.array([points[f"{side}_{joint}"] for joint in chain.split()])
            hem = np.array([np.interp(length, range(3), axis) for axis in limb.T])
            clothed = [limb[0], limb[1], hem] if length > 1 else [limb[0], hem]
            for name, line in (("skin", limb), (part, clothed)):
                strokes += [(name, [line[i], line[i + 1]], girth * width) for i in range(len(line) - 1)]
        if part == "trousers":
            torso = [points[name] for name in ("left_shoulder", "right_shoulder", "right_hip", "left_hip")]
            strokes += [("skin", [points["neck"], points["head"]], width), ("shirt", torso, width)]
    strokes += [("hair", [points["crown"]] * 2, 2 * head_radius), ("skin", [points["head"]] * 2, 1.9 * head_radius)]
    return strokes


def _paint(canvas: np.ndarray, outline: list[np.ndarray], width: float, colour: list[int]) -> None:
    corners = np.round(np.array(outline) * 2**_SUBPIXEL_BITS).astype(np.int32)
    if len(outline) > 2:
        cv2.fillPoly(canvas, [corners], colour, cv2.LINE_AA, _SUBPIXEL_BITS)
    cv2.polylines(canvas, [corners], len(outline) > 2, colour, max(1, round(width)), cv2.LINE_AA, _SUBPIXEL_BITS)


def _background(random: np.random.Generator) -> Pixels:
    """A smooth wash of colour with a few shapes on it."""
    base = random.uniform(0, 255, 3)
    wash = np.clip(base + random.normal(0, 25, (4, 4, 3)), 0, 255).astype(np.uint8)
    pixels = cv2.resize(wash, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    for _ in range(random.integers(2, 7)):
        outline = random.uniform(0, _SIDE, 2) + random.uniform(-25, 25, (random.integers(2, 5), 2))
        colour = np.clip(base + random.normal(0, 30, 3), 0, 255).astype(int).tolist()
        _paint(pixels, list(outline), random.uniform(1, 8), colour)
    return pixels


def _colour_unlike(backdrop: np.ndarray, random: np.random.Generator) -> list[int]:
    while True:
        colour = random.integers(0, 256, 3)
        if np.linalg.norm(colour - backdrop) > 110:
            return colour.tolist()
