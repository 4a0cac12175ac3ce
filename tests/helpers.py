import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import yaml
from PIL import Image

from tests.seeded_weights import seeded_weights

KBOF = str(Path(sys.executable).with_name("kbof"))
STORED = Path(__file__).parent / "stored"
ASTRONAUT = STORED / "reference" / "astronaut.jpg"
# The smallest network that still has every part of the method but the heads.
SMALL = {
    "model.backbone": "micro",
    "model.head.kind": "off",
    "model.field_stages": "1",
    "model.input_size": "32,32",
    "batch_size": "4",
    "input.engine": "opencv",
    "log_every": "1",
}


def small_flags(**changes):
    return ["--config", "demo", *(f"--config.{key}={value}" for key, value in (SMALL | changes).items())]


def kbof(*words, **options):
    return subprocess.run([KBOF, *map(str, words)], capture_output=True, text=True, timeout=600, **options)


def succeed(*words, **options):
    done = kbof(*words, **options)
    assert done.returncode == 0, done.stderr
    return done


def log_of(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().split("\n")[:-1]]


def wait_for_step(workdir, step, process):
    """Of a run that logs every step."""
    log = workdir / "metrics.jsonl"
    while not (log.exists() and log.read_bytes().count(b"\n") >= step):
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


def last_state(workdir):
    from orbax.checkpoint import v1 as orbax

    return jax.device_get(orbax.load(max(workdir.glob("checkpoints/*[0-9]"), key=lambda path: int(path.name))))


def read_labels(folder, split="val"):
    return json.loads((folder / "annotations" / f"person_keypoints_{split}.json").read_text())


def save_json(path, value):
    path.write_text(json.dumps(value))
    return path


def perfect_results(document):
    return [
        {key: entry[key] for key in ("image_id", "category_id", "keypoints")} | {"score": 1.0}
        for entry in document["annotations"]
    ]


def assert_trees_close(a, b, tolerance=0.0):
    """Within `tolerance` of the largest value in either tree; exactly equal by default."""
    assert jax.tree.structure(a) == jax.tree.structure(b)
    a, b = (np.concatenate([np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)]) for tree in (a, b))
    assert np.isfinite(a).all()
    np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())


def assert_pure(function, make_arguments, formula, tolerance=1e-5):
    """`function` equals `formula`, leaves its inputs alone, and agrees eagerly and under jit, vmap and pmap."""
    cases = [make_arguments(np.random.default_rng(seed)) for seed in range(2)]
    expected = [formula(*case) for case in cases]
    for case, truth in zip(cases, expected, strict=True):
        before = jax.tree.map(np.copy, case)
        first = function(*jax.tree.map(jax.numpy.asarray, case))
        assert_trees_close(first, truth, tolerance)
        assert_trees_close(function(*jax.tree.map(jax.numpy.asarray, case)), first)
        assert_trees_close(jax.jit(function)(*case), truth, tolerance)
        jax.tree.map(np.testing.assert_array_equal, case, before)
    stacked, all_expected = (jax.tree.map(lambda *leaves: np.stack(leaves), *trees) for trees in (cases, expected))
    for transform in (jax.vmap, jax.pmap):
        assert_trees_close(transform(function)(*stacked), all_expected, tolerance)


def astronaut():
    return np.array(Image.open(ASTRONAUT))


def reference(name):
    """What `scripts/reference_outputs.py` had PyTorch's libraries compute."""
    return np.load(STORED / "reference" / "outputs.npz")[name]


def timm_checkpoint():
    """Seeded tensors with all the names and shapes of timm's `hrnet_w18_small_v2`."""
    return seeded_weights(json.loads((STORED / "reference" / "timm_hrnet_w18_small_v2.json").read_text()))


def pose_checkpoint(joints):
    """That backbone with a heatmap layer, under the names of HRNet's authors."""
    shapes = json.loads((STORED / "reference" / "timm_hrnet_w18_small_v2.json").read_text())
    backbone = {
        name: shape for name, shape in shapes.items() if name.startswith(("conv", "bn", "layer", "tran", "stage"))
    }
    return seeded_weights(backbone | {"final_layer.weight": (joints, 18, 1, 1), "final_layer.bias": (joints,)})


def write_yolo(coco, folder, splits=("train", "val"), **description):
    """The labels of a COCO folder in YOLO's layout, converted the way that Ultralytics' script does it."""
    for split in splits:
        document = read_labels(coco, split)
        shutil.copytree(coco / split, folder / "images" / split)
        (folder / "labels" / split).mkdir(parents=True)
        images = {image["id"]: image for image in document["images"]}
        for entry in document["annotations"]:
            image, (x, y, w, h) = images[entry["image_id"]], entry["bbox"]
            size = np.array([image["width"], image["height"], 1])
            box = np.array([x + w / 2, y + h / 2, w, h]) / np.tile(size[:2], 2)
            numbers = [*box, *(np.reshape(entry["keypoints"], (-1, 3)) / size).ravel()]
            with (folder / "labels" / split / image["file_name"]).with_suffix(".txt").open("a") as file:
                print(0, *(f"{number:.9f}" for number in numbers), file=file)
    joints = document["categories"][0]["keypoints"]
    facts = {split: f"images/{split}" for split in splits} | {"kpt_shape": [len(joints), 3], "names": {0: "person"}}
    facts |= {"kpt_names": {0: joints}} | description
    (folder / "data.yaml").write_text(yaml.safe_dump({key: value for key, value in facts.items() if value}))
    return folder


def assert_same_records(a, b, areas=True):
    assert (a.skeleton, a.category_ids, a.image_ids) == (b.skeleton, b.category_ids, b.image_ids)
    assert [picture.mark for picture in a.pictures] == [picture.mark for picture in b.pictures]
    for name, array in vars(a.labels).items():
        if areas or name != "areas":
            np.testing.assert_allclose(array, getattr(b.labels, name), atol=1e-4, err_msg=name)
