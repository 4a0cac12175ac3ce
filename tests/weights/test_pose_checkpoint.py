import jax
import numpy as np
import pytest
import safetensors.numpy

import kbof_jax
from kbof_jax.cli.main import main
from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO, MPII
from kbof_jax.inference.decoding import average_heatmaps
from kbof_jax.models.arithmetic import choose_arithmetic
from kbof_jax.models.generator import Generator, normalise_pixels
from kbof_jax.models.specs import HRNETS
from kbof_jax.weights.model_file import load_model
from kbof_jax.weights.pose_checkpoint import import_checkpoint
from tests.helpers import pose_checkpoint

apply = jax.jit(Generator.apply, static_argnums=0)


@pytest.mark.parametrize("name", ["official.pth", "mmpose_udp.pth"])
@pytest.mark.parametrize("convention", ["udp", "classic"])
def test_imported_models_match_mmpose(hrnet_reference, tmp_path, name, convention):
    path, expected = tmp_path / "model.safetensors", np.load(hrnet_reference / f"expected_{convention}.npz")
    assert main(["import", str(hrnet_reference / name), "--out", str(path), "--convention", convention]) == 0
    model, crops = load_model(path), expected["crops_rgb"]
    assert model.info.skeleton == COCO
    generator = Generator(model.info.generator, COCO, choose_arithmetic("float32"))
    heatmaps = apply(generator, model.variables, normalise_pixels(np.concatenate([crops, crops[:, :, ::-1]]))).heatmaps[
        0
    ]
    ours = {"heatmaps": heatmaps[:4], "heatmaps_flip_averaged": average_heatmaps(heatmaps, model.info)}
    heatmap_error = max(np.abs(maps.transpose(0, 3, 1, 2) - expected[key]).max() for key, maps in ours.items())

    photos = [hrnet_reference / image for image in expected["images"]]
    poses = kbof_jax.load(path, "float32").predict(photos, boxes=expected["boxes_xywh"][:, None], flip_test=True)
    error = np.linalg.norm(np.concatenate([pose.keypoints for pose in poses]) - expected["keypoints"], axis=-1).max()
    print(f"heatmaps within {heatmap_error:.1e}, keypoints within {error:.4f} pixels")
    assert heatmap_error < 1e-4 and error < 0.25
    scores = np.concatenate([pose.keypoint_scores for pose in poses])
    np.testing.assert_allclose(scores, expected["scores"].clip(0, 1), atol=0.02)
    assert poses[0].limb_scores is None


@pytest.mark.parametrize(
    ("name", "convention", "guesses"), [("official.pth", "classic", 3), ("mmpose_udp.pth", "udp", 0)]
)
def test_what_a_file_says_is_used_and_the_rest_is_said(hrnet_reference, name, convention, guesses):
    model, notes = import_checkpoint(hrnet_reference / name)
    assert (model.info.convention, model.info.input_size, len(notes)) == (convention, (256, 192), guesses)
    assert model.info.generator.backbone.widths == (4, 8, 16, 32)


def imported(path, tensors, **options):
    safetensors.numpy.save_file(tensors, path)
    return import_checkpoint(path, **options)[0].info


def test_the_network_and_the_crop_are_inferred(tmp_path):
    tensors = {f"module.{name}": tensor for name, tensor in pose_checkpoint(16).items()}
    info = imported(tmp_path / "pose_hrnet_udp_384x288.safetensors", tensors)
    assert (info.generator.backbone, info.skeleton) == (HRNETS["w18_small"], MPII)
    assert (info.input_size, info.convention, info.default_boxes) == ((384, 288), "udp", "detect")
    info = imported(tmp_path / "fish.safetensors", pose_checkpoint(5), input_size=(64, 96))
    assert (len(info.skeleton.joints), info.skeleton.mirror_joints, info.default_boxes) == (5, None, "whole")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {"deconv_layers.0.weight": np.ones(1)}, "not a plain top-down HRNet: it has deconv_layers"),
        (lambda t: t | {"final_layer.weight": np.ones((17, 18, 3, 3))}, "another last layer"),
        (lambda t: t | {"classifier.weight": np.ones(1)}, "an image classifier"),
        (lambda t: t | {"bn1.bias": np.full(64, np.nan)}, "non-finite"),
        (lambda t: t | {"conv2.weight": np.ones(3)}, "other shapes"),
        (lambda t: {name: t[name] for name in t if name != "bn2.bias"}, "no 'bn2.bias'"),
        (lambda t: {f"backbone.{name}": t[name] for name in t}, "--convention"),
        (lambda t: pose_checkpoint(5), "--input-size"),
        (lambda t: {"weight": np.ones(1)}, "holds no HRNet"),
    ],
)
def test_what_would_be_imported_wrongly_is_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path / "best.safetensors", change(pose_checkpoint(17)))
