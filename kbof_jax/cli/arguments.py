"""The flags of every command. Nothing heavy is imported here, so `--help` answers at once."""

import argparse
import re
from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError

TAKE_OVERRIDES = ("train", "check")

_OVERRIDE = "--config."
_MODEL = "'starter', a .safetensors or .onnx file, or a run's folder"
_RECIPE = "a recipe's name, or a Python file with get_config()"

_TRAIN_EXAMPLES = """\
recipes: finetune (the default with --data), demo (the default without), starter,
         coco_w18, coco_w32, coco_w48_384, mpii_w32, hrnet_w32_baseline,
         bottom_up (which with --data is bottom_up_finetune)

Any setting can be overridden with --config.KEY=VALUE; docs/training.md lists them.
Run the same command again to resume.

examples:
  kbof train
  kbof train --data my-export --minutes 10
  kbof train --config bottom_up --data my-export --minutes 60
  kbof train --config coco_w18 --init none --data coco --minutes 30
  kbof train --config.batch_size=32 --config.model.fields=off --workdir runs/no-fields
  srun kbof train --config coco_w48_384 --data coco --config.batch_size=256 --hosts auto
"""
_PREDICT_EXAMPLES = """\
It writes poses.json, poses.csv and a drawing of each photo or video. In a video, each person has a track_id.

examples:
  kbof predict photo.jpg
  kbof predict holiday/ --out holiday-poses
  kbof predict clip.mp4
  kbof predict camera:0          # or rtsp://...; Ctrl-C ends it, and keeps the results
  kbof predict crops/ --model runs/fish --boxes whole
"""
_CHECK_EXAMPLES = """\
It writes report.html, labels.png, skeleton.png, crops.png, skeleton.yaml and check.json.
The exit status is 0 if training can go ahead, and 2 if it cannot.

examples:
  kbof check my-export
  kbof check labels.json --images photos/ --skeleton skeleton.yaml
"""
_PREPARE_EXAMPLES = """\
This is never required. `train` and `eval` read the folder as --data, and tfds.builder_from_directory loads it.

example:
  kbof prepare coco --out coco-shards
"""
_IMPORT_EXAMPLES = """\
It needs no PyTorch, and runs no code from the file.

examples:
  kbof import pose_hrnet_w32_256x192.pth --out hrnet_w32.safetensors
  kbof import epoch_210.pth --out mine.safetensors --convention udp --input-size 384x288
"""
_EXPORT_EXAMPLES = """\
The file goes from uint8 crops to keypoints and scores, and is checked against the JAX model before it is written.
docs/exporting.md shows it running with ONNX Runtime alone.

examples:
  kbof export --model runs/finetune --out fish.onnx
  kbof export --model runs/finetune --out fish-int8.onnx --int8 --data my-export
"""
_COMPARE_EXAMPLES = """\
It gives the second minus the first, with a 95 % interval from a paired bootstrap over the pictures.

examples:
  kbof compare runs/baseline runs/idea
  kbof compare runs/a/eval runs/b/eval --json
"""
_EVAL_EXAMPLES = """\
examples:
  kbof eval --model runs/coco_w18 --data coco --out runs/coco_w18/eval
  kbof eval --model starter --data coco --boxes detect
  kbof eval --model runs/coco_w18 --data coco --boxes detections.json
  kbof eval --predictions results.json --data coco
"""


def add_predict(commands: Any) -> None:
    parser = _add_command(commands, "predict", "Find the poses in photos and videos.", _PREDICT_EXAMPLES)
    kinds = "a photo, a video, a folder of them, camera:N, or a stream's URL"
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=kinds)
    parser.add_argument("--model", default="starter", help=f"{_MODEL} (default: starter)")
    parser.add_argument(
        "--boxes",
        metavar="detect|whole|FILE",
        help="detect people (the default for a model of people), take each photo as one subject (the default for "
        "others), or read them from COCO labels, detection results or a data set's folder",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: a new runs/predict folder)")
    parser.add_argument("--flip-test", action="store_true", help="average with the mirrored crop: slower, a bit better")
    parser.add_argument("--no-drawings", action="store_true", help="write only poses.json and poses.csv")
    parser.add_argument(
        "--no-smoothing", action="store_true", help="keep each frame's keypoints as they were predicted"
    )
    _add_prediction(parser)


def add_export(commands: Any) -> None:
    parser = _add_command(commands, "export", "Write a model as one ONNX file.", _EXPORT_EXAMPLES)
    parser.add_argument("--model", required=True, help="'starter', a .safetensors file, or a run's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--int8", action="store_true", help="smaller and faster; calibrated and scored on --data")
    _add_data(parser, "--data")


def add_import(commands: Any) -> None:
    summary = "Convert an HRNet pose checkpoint from its authors or from MMPose."
    parser = _add_command(commands, "import", summary, _IMPORT_EXAMPLES)
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth file")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the .safetensors file to write")
    told = "(default: what the file or its name says)"
    parser.add_argument("--convention", choices=("udp", "classic"), help=f"how its crops are laid out {told}")
    parser.add_argument("--input-size", type=_size, metavar="HEIGHTxWIDTH", help=f"of its crops {told}")


def add_train(commands: Any) -> None:
    parser = _add_command(commands, "train", "Train a model, or resume a run.", _TRAIN_EXAMPLES)
    parser.add_argument("--config", metavar="NAME|FILE", help=_RECIPE)
    _add_data(parser, "--data")
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="the run's folder (default: runs/RECIPE)")
    parser.add_argument(
        "--init", metavar="MODEL", help="a model or hub weights to start from, or 'none' for random weights"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=int, metavar="N", help="fit the whole schedule into N steps")
    length.add_argument("--minutes", type=float, metavar="N", help="fit the whole run into about N minutes")
    parser.add_argument("--precision", choices=("auto", "float32"), help="auto uses bfloat16 where the device has it")
    _add_hosts(parser)


def add_check(commands: Any) -> None:
    parser = _add_command(commands, "check", "Show what training would make of a data set.", _CHECK_EXAMPLES)
    _add_data(parser, "data")
    parser.add_argument("--config", metavar="NAME|FILE", help=f"{_RECIPE} (default: finetune)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: a new runs/check folder)")


def add_prepare(commands: Any) -> None:
    parser = _add_command(commands, "prepare", "Write a data set as TFDS shards.", _PREPARE_EXAMPLES)
    _add_data(parser, "data")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def add_eval(commands: Any) -> None:
    parser = _add_command(commands, "eval", "Score a model or a predictions file against labels.", _EVAL_EXAMPLES)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", help=_MODEL)
    subject.add_argument(
        "--predictions", type=Path, metavar="FILE", help="COCO results or MPII's .mat, scored as they stand"
    )
    _add_data(parser, "--data", required=True)
    parser.add_argument("--split", choices=("train", "validation", "test"), help="of a folder (default: validation)")
    parser.add_argument(
        "--boxes",
        metavar="labels|detect|FILE",
        help="the labels' own boxes (the default), the person detector's, or a COCO detection results file",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where to write metrics.json, the predictions and report.html"
    )
    parser.add_argument("--no-flip-test", action="store_true", help="do not average with the mirrored crop")
    parser.add_argument("--keep-trained-on", action="store_true", help="also score pictures that the model has learned")
    _add_prediction(parser)
    _add_hosts(parser)


def add_compare(commands: Any) -> None:
    summary = "Say whether two evaluations differ by more than noise."
    parser = _add_command(commands, "compare", summary, _COMPARE_EXAMPLES)
    parser.add_argument("first", type=Path, metavar="EVAL_DIR", help="the --out of `kbof eval`, or a run's folder")
    parser.add_argument("second", type=Path, metavar="EVAL_DIR", help="another, on the same data")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


COMMANDS = (add_predict, add_check, add_train, add_eval, add_compare, add_export, add_import, add_prepare)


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


def _add_data(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    kinds = "a folder or file of COCO, YOLO pose or MPII labels, or a prepared folder"
    parser.add_argument(name, type=Path, metavar="DATA", help=kinds, **options)
    parser.add_argument("--images", type=Path, metavar="DIR", help="the pictures' folder, if not beside the labels")
    parser.add_argument("--skeleton", type=Path, metavar="FILE", help="joint names, limbs, flip pairs or sigmas to use")
    parser.add_argument("--category", metavar="NAME|ID", help="the keypoint category to use, if there are several")


def _add_prediction(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("auto", "bfloat16", "float32"),
        default="auto",
        help="auto (the default) takes the fastest form in which the model was scored; float32 is exact",
    )
    parser.add_argument(
        "--decoder",
        choices=("highest", "fields"),
        default="highest",
        help="each joint takes its highest peak (the default), or the one that fits the fields best",
    )
    parser.add_argument(
        "--input-size",
        type=_size,
        metavar="HEIGHTxWIDTH",
        help="for a bottom-up model: raise it to find smaller people",
    )
    parser.add_argument("--detector-size", type=int, metavar="PIXELS", help="raise it to find smaller people")
    parser.add_argument(
        "--detector-threshold", type=float, metavar="SCORE", help="the least score of a person, in 0..1"
    )


def _add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts", "Start the same command on each. docs/full-size.md has more.")
    group.add_argument("--hosts", metavar="auto|N", help="'auto' under Slurm or on a TPU pod, else how many there are")
    group.add_argument("--host-index", type=int, metavar="I", help="this host's number, from 0 to N - 1")
    group.add_argument("--coordinator", metavar="ADDRESS:PORT", help="where host 0 listens")


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)\s*[xX,]\s*(\d+)", text.strip())):
        raise argparse.ArgumentTypeError(f"'{text}' is no height and width, as 256x192 is")
    return int(found[1]), int(found[2])
