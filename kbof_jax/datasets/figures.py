"""Generated articulated figures with COCO's joints, saved as a COCO data set.

Pose, build, size, clothes and background all vary. Both sides of a figure look alike and nothing marks a joint, so a
network has to learn the body's shape. Figures face the viewer, which is what tells left from right.
"""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from kbof_jax.core.files import make_folder, write_json
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.records import HIDDEN, VISIBLE
from kbof_jax.media.images import Pixels, encode_image

_SIDE = 128
_SCENE_SIDE = 192
_SCENE_FIGURES = (2, 7)  # the least, and one more than the most
_SCENE_FIGURE_SIDES = (60, 115)
_MOST_OVERLAP = 0.4  # of the smaller of two figures' boxes
_PLACES_TRIED = 20
_SUBPIXEL_BITS = 4
_SPLITS = ("train", "val")

Points = dict[str, np.ndarray]


class Figure(NamedTuple):
    """In pixels."""

    points: Points
    scale: float  # the torso's length
    head_radius: float
    extent: np.ndarray

    def moved(self, offset: np.ndarray) -> Figure:
        return self._replace(points={name: offset + point for name, point in self.points.items()})


def write_figures(folder: Path, training: int, validation: int, seed: int, scenes: bool = False) -> None:
    """Write both splits under `folder`, each from its own stream of random numbers. `scenes` hold several figures."""
    make_folder(folder / "annotations")
    for stream, (split, count) in enumerate(zip(_SPLITS, (training, validation), strict=True)):
        make_folder(folder / split)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for index in range(1, count + 1):
            random = np.random.default_rng([seed, stream, index])
            pixels, own = draw_scene(random, int(random.integers(*_SCENE_FIGURES))) if scenes else draw_figure(random)
            (folder / split / f"{index}.jpg").write_bytes(encode_image(pixels, ".jpg"))
            images.append({"id": index, "file_name": f"{index}.jpg", "width": len(pixels), "height": len(pixels)})
            for annotation in own:
                annotations.append({"id": len(annotations) + 1, "image_id": index, "category_id": 1, **annotation})
        category = {"id": 1, "name": "person", "keypoints": COCO.joints, "skeleton": np.add(COCO.limbs, 1).tolist()}
        document = {"images": images, "annotations": annotations, "categories": [category]}
        write_json(folder / "annotations" / f"person_keypoints_{split}.json", document, indent=None)


def draw_scene(random: np.random.Generator, count: int, side: int = _SCENE_SIDE) -> tuple[Pixels, list[dict[str, Any]]]:
    """A picture of figures that overlap, and their annotations. It has fewer than `count` where there is no room."""
    figures, boxes = [], np.zeros((0, 2, 2))
    for _ in range(count):
        figure = sized_figure(*random_pose(random), random.uniform(*_SCENE_FIGURE_SIDES))
        for corner in random.uniform(0, side - figure.extent, (_PLACES_TRIED, 2)):
            shared = (np.minimum(boxes[:, 1], corner + figure.extent) - np.maximum(boxes[:, 0], corner)).clip(0)
            smaller = np.minimum((boxes[:, 1] - boxes[:, 0]).prod(axis=1), figure.extent.prod())
            if (shared.prod(axis=1) <= _MOST_OVERLAP * smaller).all():
                figures.append(figure.moved(corner))
                boxes = np.concatenate([boxes, [[corner, corner + figure.extent]]])
                break
    return draw_figures(figures, side, random)


def draw_figure(random: np.random.Generator) -> tuple[Pixels, list[dict[str, Any]]]:
    """A picture that one figure fills, and its annotation."""
    figure = sized_figure(*random_pose(random), random.uniform(0.6, 0.95) * _SIDE)
    return draw_figures([figure.moved(random.uniform(0, _SIDE - figure.extent))], _SIDE, random)


def sized_figure(points: Points, head_radius: float, longest_side: float) -> Figure:
    cloud = np.array(list(points.values()))
    extent = np.ptp(cloud, axis=0) + 2 * head_radius
    scale = longest_side / extent.max()
    points = {name: scale * (point - cloud.min(axis=0) + head_radius) for name, point in points.items()}
    return Figure(points, scale, scale * head_radius, scale * extent)


def draw_figures(figures: list[Figure], side: int, random: np.random.Generator) -> tuple[Pixels, list[dict[str, Any]]]:
    """Later figures stand in front."""
    pixels, owners = _background(random, side), np.zeros((side, side), np.uint8)
    backdrop = pixels.mean(axis=(0, 1))
    for number, figure in enumerate(figures, start=1):
        silhouette = np.zeros_like(owners)
        colours = {part: _colour_unlike(backdrop, random) for part in ("skin", "hair", "shirt", "sleeves", "trousers")}
        for part, outline, width in _strokes(figure.points, figure.scale, figure.head_radius, random):
            _paint(pixels, outline, width, colours[part])
            _paint(silhouette, outline, width, [255])
        owners[silhouette > 127] = number
    return pixels, [_annotation(figure, owners, number) for number, figure in enumerate(figures, start=1)]


def _annotation(figure: Figure, owners: np.ndarray, number: int) -> dict[str, Any]:
    """As in COCO, the box and the area are those of the visible part."""
    seen, keypoints = (owners == number).astype(np.uint8), []
    for name in COCO.joints:
        column, row = figure.points[name].round().astype(int).clip(0, len(owners) - 1)
        keypoints += [*figure.points[name].round(2).tolist(), HIDDEN if owners[row, column] > number else VISIBLE]
    return {
        "keypoints": keypoints,
        "num_keypoints": len(COCO.joints),
        "bbox": cv2.boundingRect(seen),
        "area": int(seen.sum()),
        "iscrowd": 0,
    }


def _towards(degrees: float) -> np.ndarray:
    """The unit vector at an angle from straight down, turning towards the picture's right."""
    return np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])


def random_pose(random: np.random.Generator) -> tuple[Points, float]:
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


def _background(random: np.random.Generator, side: int) -> Pixels:
    """A smooth wash of colour with a few shapes on it."""
    base = random.uniform(0, 255, 3)
    wash = np.clip(base + random.normal(0, 25, (4, 4, 3)), 0, 255).astype(np.uint8)
    pixels = cv2.resize(wash, (side, side), interpolation=cv2.INTER_CUBIC)
    for _ in range(random.integers(2, 7)):
        outline = random.uniform(0, side, 2) + random.uniform(-25, 25, (random.integers(2, 5), 2))
        colour = np.clip(base + random.normal(0, 30, 3), 0, 255).astype(int).tolist()
        _paint(pixels, list(outline), random.uniform(1, 8), colour)
    return pixels


def _colour_unlike(backdrop: np.ndarray, random: np.random.Generator) -> list[int]:
    while True:
        colour = random.integers(0, 256, 3)
        if np.linalg.norm(colour - backdrop) > 110:
            return colour.tolist()
