"""Our networks in PyTorch, on timm's backbones. Each returns its maps, with the heatmaps last."""

from collections.abc import Callable, Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import attention, functional
from torch.utils.flop_counter import FlopCounterMode

_JOINTS, _FIELDS = 17, 76


class HRNet(nn.Module):
    """HRNet-W32 with a 1x1 output layer, which is the network that MMPose trains."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model("hrnet_w32", features_only=True, feature_location="", out_indices=(1,))
        last = self.backbone.stage4[-1]
        last.fuse_layers = last.fuse_layers[:1]  # pose models fuse only into the finest branch at the end
        self.output = nn.Conv2d(32, _JOINTS, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.output(self.backbone(images)[0])]


class Starter(nn.Module):
    """DINOv2-small with `starter`'s necks and heads. With `adapters`, only what `starter` tunes has a gradient."""

    def __init__(self, size: Sequence[int], adapters: bool) -> None:
        super().__init__()
        self.encoder = timm.create_model("vit_small_patch14_dinov2", img_size=tuple(size), num_classes=0)
        self.encoder.requires_grad_(False).norm.requires_grad_(True)
        for block in self.encoder.blocks[3:] if adapters else ():
            for layer, name in ((block.attn, "qkv"), (block.attn, "proj"), (block.mlp, "fc1"), (block.mlp, "fc2")):
                setattr(layer, name, Adapted(getattr(layer, name)))
        self.neck, self.low_level_neck = (nn.Sequential(conv_norm(384, 9 * c), nn.PixelShuffle(3)) for c in (64, 8))
        self.heads = nn.ModuleList([Head(64, _FIELDS), Head(64 + _FIELDS, _FIELDS), Head(64 + _FIELDS, _JOINTS)])

    def forward(self, images: Tensor) -> list[Tensor]:
        last, (early,) = self.encoder.forward_intermediates(images, [2], output_fmt="NLC")
        grid = (len(images), images.shape[2] // 14, -1, 384)
        features = self.neck(last[:, 1:].reshape(grid).permute(0, 3, 1, 2))
        low_level = self.low_level_neck(early.reshape(grid).permute(0, 3, 1, 2))
        maps: list[Tensor] = []
        for head in self.heads:
            maps.append(head(torch.cat([features, *maps[-1:]], 1), low_level))
        return maps


class Adapted(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int = 32) -> None:
        super().__init__()
        self.frozen = frozen
        self.down, self.up = nn.Linear(frozen.in_features, rank, False), nn.Linear(rank, frozen.out_features, False)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))


class Head(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int = 48) -> None:
        super().__init__()
        self.first, self.pooled = conv_norm(inputs, width), conv_norm(inputs, width)
        self.dilated = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, 1, rate, rate, width, False), nn.ReLU(), conv_norm(width, width))
            for rate in (4, 8, 12)
        )
        self.merge, self.detail = conv_norm(5 * width, width), conv_norm(8, width // 8)
        self.decode = nn.Sequential(
            conv_norm(width + width // 8, width, 3), conv_norm(width, width, 3), nn.Conv2d(width, outputs, 1)
        )

    def forward(self, x: Tensor, low_level: Tensor) -> Tensor:
        scales = [self.first(x)]
        for layer in self.dilated:
            scales.append(layer(scales[-1]))
        pooled = self.pooled(functional.adaptive_avg_pool2d(x, 1)).expand_as(scales[0])
        memory_format = torch.contiguous_format if x.is_contiguous() else torch.channels_last
        merged = self.merge(torch.cat([*scales, pooled.contiguous(memory_format=memory_format)], 1))
        return self.decode(torch.cat([merged, self.detail(low_level)], 1))


def conv_norm(inputs: int, outputs: int, size: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def describe(
    parameters: list[Tensor], bfloat16: bool, step: Callable[[], object], batch_size: int
) -> dict[str, object]:
    with FlopCounterMode(display=False) as counter, attention.sdpa_kernel(attention.SDPBackend.MATH):
        step()
    return {
        "parameters": sum(parameter.numel() for parameter in parameters),
        "operations": counter.get_total_flops() / batch_size,
        "precision": "bfloat16" if bfloat16 else "float32",
        "library": f"PyTorch {torch.__version__}",
    }
