"""`kbof check`."""

import textwrap
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kbof_jax.cli.folders import new_folder
from kbof_jax.cli.recipe import choose_recipe
from kbof_jax.core.errors import UserError, amount
from kbof_jax.core.files import make_folder, write_atomically, write_json
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.skeletons.file import skeleton_facts, skeleton_text
from kbof_jax.datasets.source import SKELETON_FILE
from kbof_jax.evaluation.scoring import headlines
from kbof_jax.media.images import write_image
from kbof_jax.reports.check import write_check_report
from kbof_jax.training import setup
from kbof_jax.training.data import Pair, check_splits, notes_of, read_splits
from kbof_jax.training.examples import draw_examples
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.start import followed_model
from kbof_jax.viz.labels import draw_labels, draw_skeleton

_REPORT_FILE = "check.json"


def run(options: Namespace) -> None:
    recipe, config = choose_recipe(options)
    settings = to_settings(config)
    stated = read_splits(options.data, settings)
    try:
        splits, scores = check_splits(stated, settings)
    except UserError:  # what the labels say helps most where their pictures fail
        _say(*_describe(stated, [note for split in stated for note in split.notes], checked=False))
        raise
    _say(*(said := _describe(splits, notes_of(splits), checked=True)))

    training, own_scores = splits[0], headlines(scores)
    main = next(iter(own_scores))
    info = setup.describe_model(settings, training, followed_model(settings))
    plan = setup.make_plan(settings, info, training, setup.choose_batch_size(settings))
    steps = setup.count_steps(settings, plan)
    length = f"{steps} steps" if steps else f"{settings.minutes} minutes"
    said += [
        ("Self-score", f"the validation labels score {main} {own_scores[main]:.3f} against themselves"),
        ("Recipe", f"{recipe}: {length} of {plan.batch_size} crops, each {info.input_size[0]}x{info.input_size[1]}"),
    ]
    _say(*said[-2:])

    out = options.out or new_folder("check")
    make_folder(out)
    pictures = {
        "labels.png": draw_labels(training),
        "skeleton.png": draw_skeleton(training),
        "crops.png": draw_examples(setup.make_method(settings, info, plan.batch_size), plan),
    }
    for name, pixels in pictures.items():
        write_image(out / name, pixels)
    write_json(out / _REPORT_FILE, _report(splits, own_scores))
    _write_skeleton(out / SKELETON_FILE, training.skeleton)
    report = write_check_report(out, training, said, pictures)
    print(f"\nTraining can go ahead. Look at {report or f'the pictures in {out}'}")


def _describe(splits: Sequence[Dataset], notes: list[str], checked: bool) -> list[tuple[str, str]]:
    """Lines, each a title and a text."""
    skeleton = splits[0].skeleton
    lines: list[tuple[str, str]] = [("Format", splits[0].format)]
    for title, split in zip(("Training", "Validation"), splits, strict=False):
        subjects = amount(len(split.subjects) if checked else split.labels.scored.sum(), "subject")
        lines.append((title, f"{subjects} in {amount(len(split.pictures), 'picture')} of {split.name}"))
    numbered = [name if name == str(at) else f"{at}:{name}" for at, name in enumerate(skeleton.joints, start=1)]
    no_pairs = f"none, so crops are {'mirrored with no swap' if skeleton.mirror_joints else 'never mirrored'}"
    return [
        *lines,
        (amount(len(skeleton.joints), "joint"), ", ".join(numbered)),
        (amount(len(skeleton.limbs), "limb"), ", ".join(map("-".join, skeleton.named(skeleton.limbs)))),
        ("Flip pairs", ", ".join(map("/".join, skeleton.named(skeleton.flip_pairs))) or no_pairs),
        *(("Note", note) for note in notes),
    ]


def _say(*lines: tuple[str, str]) -> None:
    for title, text in lines:
        wrapped = textwrap.wrap(text, 106, break_long_words=False, break_on_hyphens=False)
        print(f"{title:<12}", f"\n{'':<13}".join(wrapped), flush=True)


def _counts(split: Dataset) -> dict[str, Any]:
    counts = {"pictures": len(split.pictures), "annotations": len(split.labels), "subjects": len(split.subjects)}
    return {"name": split.name, **counts}


def _report(splits: Pair, own_scores: dict[str, float]) -> dict[str, Any]:
    return {
        "format": splits[0].format,
        "training": _counts(splits[0]),
        "validation": _counts(splits[1]) | {"image_ids": splits[1].image_ids},
        "skeleton": skeleton_facts(splits[0].skeleton),
        "labels_against_themselves": own_scores,
        "notes": notes_of(splits),
    }


def _write_skeleton(path: Path, skeleton: Skeleton) -> None:
    content = skeleton_text(skeleton).encode()
    if not path.exists():
        write_atomically(path, content)
    elif path.read_bytes() != content:
        _say(("Note", f"{path} may hold your edits, so it was not replaced."))
