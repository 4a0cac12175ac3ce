import re
import shutil
import subprocess
import sys

import jax
import pytest

from kbof_jax.cli.main import main
from kbof_jax.training.run_folder import locked
from tests.helpers import STORED, perfect_results, read_labels, save_json

COCO_W18 = "train --config coco_w18 --init none"
MISTAKES = {
    "": "required: COMMAND",
    "train --stpes 3": "unrecognized arguments: --stpes",
    "train --config coco_w81": "Did you mean 'coco_w18'",
    "train --config broken.py": "broken.py must define a working get_config",
    "train --config.batchsize=4": "Did you mean 'batch_size'",
    "train --config.learning_rate=0.1": "Did you mean optimizer.learning_rate",
    "train --config.batch_size": "needs a value",
    "train --config.batch_size=0": r"batch_size is 0.*Try 1\.",
    "train --config.batch_size=1": "Try 2",
    "train --config.accumulation=3": "2 devices with config.accumulation=3 cannot share equally. Try 18",
    "train --config.accumulation=0": "Try 1",
    "train --config.fixed_batch_stats=true": "Give a model as --init",
    "train --hosts auto --host-index 1": "need --hosts N",
    "train --hosts two": "Give 'auto', or the number",
    "train --hosts 2 --host-index 2": "from 0 to 1",
    "train --hosts 2 --host-index 0 --coordinator localhost": "ADDRESS:PORT",
    "train --coordinator 127.0.0.1:1234": "need --hosts",
    "train --workdir newer": "run format 99.*Upgrade",
    "train --config.batch_size=2.5": "must be a whole number",
    "train --config.batch_size=7": "2 devices cannot share equally. Try 8",
    "train --config.model.input_size=384": "must be 2 values",
    "train --config.model.input_size=384x288": "must be 2 values",
    "train --config.model.input_size=100,60": "multiples of 16. Try 96,64",
    "train --config.model.backbone=None": "cannot be None",
    "train --config.model.backbone=w33": "Did you mean 'w32'",
    "train --config.model.sigma=0.5": "Try 1.5",
    "train --config.model.head.dilations=6,12": "must start with 1",
    "train --config.optimizer.learning_rate=-1": "learning_rate is -1",
    "train --config.optimizer.learning_rate=nan": "must be a number",
    "train --config.augment.enabled=maybe": "true or false",
    "train --steps 0": "steps is 0",
    "train --minutes nan": "minutes must be a number",
    "train --steps 5 --config.epochs=2": "both epochs and steps",
    "train --init nowhere": "no model at nowhere",
    "train --init model": "model is another network",
    "train --workdir broken.json/run": "Cannot make the folder",
    "train --workdir notes": "notes is no run's folder, but holds config.json",
    "train --workdir model": "holds a run with other settings: .*batch_size was 4 and is now 16",
    "train --data data": "Fetch https://huggingface.co/facebook/dinov2-small",
    "train --data data --skeleton nowhere.yaml": "nowhere.yaml does not exist",
    "train --data data --category cat": "no keypoint category 'cat'",
    "check": "required: DATA",
    "check broken.json": "not valid JSON",
    "check export.zip": "Unpack it",
    "check data --config.sed=1": "Did you mean 'seed'",
    "prepare data --out notes": "notes is not an empty folder",
    "prepare labels.json --out new": "6 missing",
    "eval --data data --split test --model model": "no test split. It has: train, validation",
    "eval --data data --predictions results.mat": "is not MPII",
    "train --config coco_w18 --data data": "Fetch https://huggingface.co/timm/hrnet_w18.*--init none",
    "train --config starter --config.model.input_size=256,192": "multiples of 14. Try 252,196",
    "train --config starter --config.model.input_size=210,168": "discriminator needs multiples of 28",
    "train --config starter --config.model.transformer.frozen_blocks=13": "Try 12",
    "predict": "required: SOURCE",
    "predict nowhere.jpg": "nowhere.jpg does not exist",
    "predict notes": "notes holds no photos",
    "predict broken.json": "broken.json is not a whole, readable image",
    "predict data --model nowhere": "no model at nowhere",
    "predict data --model broken.pth": "Convert it first: kbof import",
    "predict data --model model --boxes labels": "Cannot read labels",
    "predict data --detector-size 5": "Try 128",
    "predict data --model model --out broken.json/out": "Cannot make the folder",
    "import nowhere.pth --out new.safetensors": "nowhere.pth does not exist",
    "import broken.pth --out new.safetensors": "broken.pth is damaged",
    "import broken.pth --out new": "must end in .safetensors",
    "import broken.pth --out model/model.safetensors": "already exists",
    "import broken.pth --out new.safetensors --input-size 256": "no height and width",
    COCO_W18: "Pass --data",
    f"{COCO_W18} --data nowhere": "nowhere does not exist",
    f"{COCO_W18} --data notes": r"notes holds no labels.*found: config\.json",
    f"{COCO_W18} --data broken.json": "broken.json is not valid JSON.*line 1",
    f"{COCO_W18} --data results.json": "not a COCO annotation file",
    f"{COCO_W18} --data labels.json": r"missing \(.*\.jpg.*--images",
    f"{COCO_W18} --data unlabelled.json": "no annotation with labelled keypoints, among 0 in 6 pictures",
    "eval --data data": "--model --predictions is required",
    "eval --data data --model nowhere": "no model at nowhere",
    "eval --data data --model broken.json": "no safetensors file",
    "eval --data data --model model --boxes nowhere.json": "Cannot read nowhere.json",
    "eval --data data --model model --out model": "is a run's folder",
    "eval --data nowhere --predictions results.json": "nowhere does not exist",
    "eval --data data --predictions broken.json": "not valid JSON",
    "eval --data data --predictions labels.json": "must be a list",
    "eval --data data --predictions nan.json": "nan.json: entry 0: 'keypoints': value 1 must be a finite",
    "eval --data data --predictions stranger.json": "entry 0 is for the image 99",
    "eval --data data --predictions cats.json": "no entry with the labels' category_id",
    "eval --data data --predictions results.json --boxes labels": "as it stands",
}


@pytest.fixture
def folder(figures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBOF_WEIGHTS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "broken.pth").write_bytes(b"PK")
    (tmp_path / "export.zip").write_bytes(b"PK")
    (tmp_path / "data").symlink_to(figures)
    shutil.copytree(STORED / "run_v1", tmp_path / "model")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/config.json").write_text("{}")
    (tmp_path / "newer").mkdir()
    save_json(tmp_path / "newer/config.json", {"run_format_version": 99})
    (tmp_path / "broken.json").write_text('{"images": [')
    (tmp_path / "broken.py").write_text("def get_config(:")
    labels = read_labels(figures)
    result = perfect_results(labels)[0]
    files = {
        "labels": labels,
        "unlabelled": labels | {"annotations": []},
        "results": [result],
        "nan": [result | {"keypoints": [float("nan")] * 51}],
        "stranger": [result | {"image_id": 99}],
        "cats": [result | {"category_id": 2}],
    }
    for name, content in files.items():
        save_json(tmp_path / f"{name}.json", content)
    return tmp_path


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_status_2_and_one_message_before_anything_compiles(folder, capsys, caplog, command):
    with jax.log_compiles():
        assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert re.fullmatch(f"kbof: error: .*(?:{MISTAKES[command]}).*\n", printed.err)
    assert not printed.out and "Compiling" not in caplog.text


def test_two_runs_cannot_share_a_folder(folder, capsys):
    with locked(folder / "busy"):
        assert main(["train", "--workdir", "busy"]) == 2
    assert "Another run is using busy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("train --help", "numpy"),
        ("eval --help", "numpy"),
        ("predict --help", "numpy"),
        ("check data", "tensorflow"),
        (f"eval --data {STORED}/prepared_v1 --model model", "tensorflow"),
        ("eval --data data --model model", "tensorflow"),
    ],
)
def test_commands_import_only_what_they_need(folder, command, absent):
    program = "import sys; from kbof_jax.cli.main import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program, *command.split()], capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert done.returncode == 0 and "argparse" in imported and absent not in imported
