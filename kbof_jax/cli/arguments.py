"""The flags of every command. Nothing heavy is imported here, so `--help` answers at once."""

import argparse
from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError

_OVERRIDE = "--config."

_TRAIN_EXAMPLES = """\
recipes: demo (the default), coco_w18, coco_w32, coco_w48_384, hrnet_w32_baseline

Any setting can be overridden with --config.KEY=VALUE; docs/training.md lists them.
Run the same command again to resume.

examples:
  kbof train
  kbof train --config coco_w18 --init none --data coco --minutes 30
  kbof train --config.batch_size=32 --config.model.fields=off --workdir runs/no-fields
"""
_EVAL_EXAMPLES = """\
examples:
  kbof eval --model runs/coco_w18 --data coco --out runs/coco_w18/eval
  kbof eval --model runs/coco_w18 --data coco --boxes detections.json
  kbof eval --predictions results.json --data coco
"""


def add_train(commands: Any) -> None:
    parser = _add_command(commands, "train", "Train a model, or resume a run.", _TRAIN_EXAMPLES)
    parser.add_argument("--config", metavar="NAME|FILE", help="a recipe's name, or a Python file with get_config()")
    _add_data(parser, required=False)
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="the run's folder (default: runs/RECIPE)")
    parser.add_argument("--init", metavar="MODEL", help="a model to start from, or 'none' for random weights")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=int, metavar="N", help="fit the whole schedule into N steps")
    length.add_argument("--minutes", type=float, metavar="N", help="fit the whole run into about N minutes")
    _add_precision(parser, default=None)


def add_eval(commands: Any) -> None:
    parser = _add_command(commands, "eval", "Score a model or a predictions file by COCO's protocol.", _EVAL_EXAMPLES)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", type=Path, help="a .safetensors file, or a run's folder")
    subject.add_argument("--predictions", type=Path, metavar="FILE", help="COCO keypoint results, scored as they stand")
    _add_data(parser, required=True)
    parser.add_argument(
        "--boxes", metavar="labels|FILE", help="the labels' own boxes (the default), or a COCO detection results file"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write metrics.json and predictions.json")
    parser.add_argument("--no-flip-test", action="store_true", help="do not average with the mirrored crop")
    _add_precision(parser, default="auto")


def take_overrides(words: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Split a command line into its `--config.KEY VALUE` pairs and the rest."""
    overrides, rest, remaining = [], [], iter(words)
    for word in remaining:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals:
            value = next(remaining, "--")
            if value.startswith("--"):
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        overrides.append((key, value))
    return overrides, rest


def _add_command(commands: Any, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    return commands.add_parser(
        name, help=summary, description=summary, epilog=examples, formatter_class=formatter, allow_abbrev=False
    )


def _add_data(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument("--data", type=Path, required=required, help="a COCO data set's folder, or one annotation file")
    parser.add_argument("--images", type=Path, metavar="DIR", help="the pictures' folder, if not beside the labels")


def _add_precision(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--precision", choices=("auto", "float32"), default=default, help="auto uses bfloat16 where the device has it"
    )
