"""Write what PyTorch's libraries compute to tests/stored/reference, so that the tests need none of them.

Run `python -m scripts.reference_outputs` in an environment with torch, timm, transformers and scikit-image.
"""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
import transformers
from PIL import Image

FOLDER = Path("tests/stored/reference")


def normalised(pixels: np.ndarray) -> torch.Tensor:
    values = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.tensor(values, dtype=torch.float32).permute(2, 0, 1)[None]


def transformer_outputs(photo: np.ndarray) -> dict[str, np.ndarray]:
    dinov2 = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    outputs = {"dinov2_tokens": dinov2(normalised(photo[:224, 140:308])).last_hidden_state[0, ::4].numpy()}
    detr = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    mask = torch.ones(1, 512, 512)
    mask[:, :, 384:] = 0
    for name, real in (("detr", torch.ones_like(mask)), ("padded_detr", mask)):
        found = detr(normalised(photo) * real, pixel_mask=real)
        outputs[f"{name}_person"] = found.logits[0].softmax(-1)[:, 1].numpy()
        outputs[f"{name}_boxes"] = found.pred_boxes[0].numpy()
    return outputs


def timm_outputs(photo: np.ndarray) -> dict[str, np.ndarray]:
    """timm's HRNet-W18-small with seeded weights, which the tests draw again."""
    from tests.seeded_weights import seeded_weights

    hrnet = timm.create_model("hrnet_w18_small_v2").eval()
    shapes = {name: list(tensor.shape) for name, tensor in hrnet.state_dict().items()}
    (FOLDER / "timm_hrnet_w18_small_v2.json").write_text(json.dumps(shapes, separators=(",", ":")) + "\n")
    hrnet.load_state_dict({name: torch.tensor(tensor) for name, tensor in seeded_weights(shapes).items()})
    x = hrnet.act1(hrnet.bn1(hrnet.conv1(normalised(photo[64:128, 192:256]))))
    finest = hrnet.stages(hrnet.act2(hrnet.bn2(hrnet.conv2(x))))[0]
    return {"timm_features": finest[0].permute(1, 2, 0).numpy()}


def write_checkpoints() -> None:
    whole = torch.arange(24.0).reshape(2, 3, 4)
    state = OrderedDict(whole=whole, view=whole[1, 1:].T, half=whole.half(), bfloat16=whole.bfloat16())
    state.update(count=torch.tensor(7), parameter=torch.nn.Parameter(whole))
    saved = {"state_dict": state, "meta": {"name": "é", "sigmas": np.array([0.5, 0.25]), "best": np.float64(1)}}
    torch.save(saved, FOLDER / "zip.pth")
    torch.save(saved, FOLDER / "legacy.pth", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    if not (FOLDER / "astronaut.jpg").exists():
        Image.fromarray(skimage.data.astronaut()).save(FOLDER / "astronaut.jpg", quality=90)
    astronaut = np.array(Image.open(FOLDER / "astronaut.jpg"))
    write_checkpoints()
    with torch.no_grad():
        arrays = transformer_outputs(astronaut) | timm_outputs(astronaut)
    np.savez_compressed(FOLDER / "outputs.npz", allow_pickle=False, **arrays)
