"""What is compared: for each suite, its rows and the command of each one's worker."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent

Rows = dict[str, list[Any]]


class Setting(NamedTuple):
    peer: str  # an interpreter with torch and timm
    device: str
    has_bfloat16: bool
    data: Path | None
    scratch: Path


class Suite(NamedTuple):
    title: str
    rows: Callable[[Setting], Rows]  # the first is PyTorch as shipped
    cpu_batch_size: int = 8


def _peer_rows(setting: Setting, work: str, network: str) -> Rows:
    command = [setting.peer, HERE / f"peer_{work}.py", network]
    precision = "bfloat16" if setting.has_bfloat16 else "float32"
    forms = {"PyTorch as shipped": "shipped", "PyTorch, channels-last": f"tuned-{precision}"}
    if setting.device == "cuda":
        forms["PyTorch, channels-last, torch.compile"] = f"compiled-{precision}"
        forms["PyTorch, channels-last, torch.compile, CUDA graphs"] = f"compiled-graphs-{precision}"
    return {name: [*command, form, setting.device] for name, form in forms.items()}


def _ours(work: str, *arguments: Any) -> list[Any]:
    return [sys.executable, HERE / f"our_{work}.py", *arguments]


def _write(*words: Any) -> None:
    subprocess.run([sys.executable, HERE / "inputs.py", *words], check=True, stdout=sys.stderr)


def _training(setting: Setting) -> Rows:
    return _peer_rows(setting, "training", "hrnet") | {
        "hrnet_w32_baseline": _ours("training", "hrnet_w32_baseline", "method"),
        "coco_w32, the whole method": _ours("training", "coco_w32", "method"),
    }


def _finetuning(setting: Setting) -> Rows:
    return _peer_rows(setting, "training", "starter") | {
        "starter, no discriminator": _ours("training", "starter", "supervised"),
        "starter, the whole method": _ours("training", "starter", "method"),
    }


def _prediction(setting: Setting) -> Rows:
    baseline, full = (setting.scratch / f"{name}.safetensors" for name in ("hrnet_w32_baseline", "coco_w32"))
    for model in (baseline, full):
        _write("model", model.stem, model)
    rows = _peer_rows(setting, "prediction", "hrnet") | {"hrnet_w32_baseline": _ours("prediction", baseline, "auto")}
    if setting.device == "cpu":
        int8 = setting.scratch / "int8.onnx"
        _write("int8", baseline, int8)
        rows["hrnet_w32_baseline, exported with --int8"] = _ours("prediction", int8, "auto")
    return rows | {"coco_w32, the whole method": _ours("prediction", full, "auto")}


def _starter(setting: Setting) -> Rows:
    return _peer_rows(setting, "prediction", "starter") | {
        "starter": _ours("prediction", "starter", "auto"),
        "starter, --precision float32": _ours("prediction", "starter", "float32"),
    }


def _input(setting: Setting) -> Rows:
    data, subjects = setting.data or setting.scratch / "photos", setting.scratch / "subjects.json"
    if not setting.data:
        _write("photos", data)
    _write("subjects", data, subjects)
    engines = {f"{engine} engine": _ours("input", data, engine) for engine in ("tfdata", "opencv")}
    return {"PyTorch DataLoader": [setting.peer, HERE / "peer_input.py", subjects]} | engines


SUITES = {
    "training": Suite("Training HRNet-W32 at 256x192", _training),
    "prediction": Suite("Prediction on crops, HRNet-W32 at 256x192", _prediction),
    "finetuning": Suite("Fine-tuning DINOv2-small at 224x168", _finetuning),
    "starter": Suite("Prediction on crops, starter at 280x210", _starter),
    "input": Suite("From JPEG files to training batches at 256x192", _input, cpu_batch_size=32),
}
