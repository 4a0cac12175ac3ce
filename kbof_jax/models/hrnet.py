"""HRNet: parallel branches at falling resolutions that keep exchanging features."""

from functools import partial, reduce

import flax.linen as nn
import jax.numpy as jnp

from kbof_jax.models.initial import parameter
from kbof_jax.models.layers import ConvNorm, Features, Mode, Repeat
from kbof_jax.models.specs import HRNetSpec, Upsampling
from kbof_jax.models.upsampling import Deconvolution, gaussian_blur, upsample_nearest

Branches = tuple[Features, ...]


class HRNet(nn.Module):
    """Returns the finest branch and the low-level features of stage 1, both at a stride of `stem_stride` squared."""

    mode: Mode
    spec: HRNetSpec
    upsampling: Upsampling
    stem_stride: int = 2

    @nn.compact
    def __call__(self, x: Features) -> tuple[Features, Features]:
        mode, spec = self.mode, self.spec
        for name in ("stem1", "stem2"):
            x = ConvNorm(mode, spec.stem_width, stride=self.stem_stride, name=name)(x)
        if spec.bottlenecks:
            bottleneck = partial(mode.recomputed(Bottleneck), mode, spec.bottleneck_width)
            x = Repeat(mode, bottleneck, spec.bottlenecks - 1, name="stage1")(bottleneck(name="widen")(x))
        low_level = x

        branches: Branches = (ConvNorm(mode, spec.widths[0], name="transition0")(x),)
        module = partial(mode.recomputed(ExchangeModule), mode, spec.blocks, self.upsampling)
        for stage, (width, count) in enumerate(zip(spec.widths[1:], spec.modules, strict=True), start=1):
            branches += (ConvNorm(mode, width, stride=2, name=f"transition{stage}")(x),)
            is_last = stage == len(spec.modules)
            branches = Repeat(mode, partial(module, len(branches)), count - is_last, name=f"stage{stage + 1}")(branches)
            x = branches[-1]
        return module(1, name="last_module")(branches)[0], low_level


class Bottleneck(nn.Module):
    mode: Mode
    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = ConvNorm(self.mode, self.width, size=1, name="conv1")(x)
        y = ConvNorm(self.mode, self.width, stride=self.stride, name="conv2")(y)
        y = ConvNorm(self.mode, 4 * self.width, size=1, relu=False, name="conv3")(y)
        if x.shape != y.shape:
            x = ConvNorm(self.mode, 4 * self.width, size=1, stride=self.stride, relu=False, name="skip")(x)
        return nn.relu(x + y)


class BasicBlock(nn.Module):
    mode: Mode

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = ConvNorm(self.mode, x.shape[-1], name="conv1")(x)
        return nn.relu(x + ConvNorm(self.mode, x.shape[-1], relu=False, name="conv2")(y))


class ExchangeModule(nn.Module):
    """Blocks on every branch; then each of the finest `outputs` branches becomes a sum over all of them."""

    mode: Mode
    blocks: int
    upsampling: Upsampling
    outputs: int

    @nn.compact
    def __call__(self, branches: Branches) -> Branches:
        block = partial(BasicBlock, self.mode)
        branches = tuple(Repeat(self.mode, block, self.blocks, name=f"branch{i}")(x) for i, x in enumerate(branches))
        fused = []
        for target, own in enumerate(branches[: self.outputs]):
            resample = partial(Resample, self.mode, own.shape[-1], self.upsampling)
            terms = [
                x if source == target else resample(source - target, name=f"from{source}_to{target}")(x)
                for source, x in enumerate(branches)
            ]
            terms, upsampled = terms[: target + 1], terms[target + 1 :]
            if upsampled and self.upsampling == "gaussian":  # the blur is linear, so the paths can share it
                upsampled = [gaussian_blur(reduce(jnp.add, upsampled), self.mode.arithmetic)]
            fused.append(nn.relu(reduce(jnp.add, terms + upsampled)))
        return tuple(fused)


class Resample(nn.Module):
    """Brings one branch to the width and resolution of another. Negative `doublings` halve."""

    mode: Mode
    width: int
    upsampling: Upsampling
    doublings: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        if self.doublings < 0:
            for index in range(-self.doublings - 1):
                x = ConvNorm(self.mode, x.shape[-1], stride=2, name=f"halve{index}")(x)
            return ConvNorm(self.mode, self.width, stride=2, relu=False, name="project")(x)
        x = ConvNorm(self.mode, self.width, size=1, relu=False, name="project")(x)
        if self.upsampling == "nearest":
            return upsample_nearest(x, self.doublings)
        learned = x
        for index in range(self.doublings):
            learned = Deconvolution(self.mode, name=f"double{index}")(learned)
        if self.upsampling == "gaussian":
            return learned
        gate = parameter(self, "gate", self.width).astype(x.dtype)
        return upsample_nearest(x, self.doublings) + gate * gaussian_blur(learned, self.mode.arithmetic)
