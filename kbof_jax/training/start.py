"""What a run starts from: a pretrained backbone, or one of our models."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.models.specs import HRNETS, HRNetSpec, TransformerSpec
from kbof_jax.training.settings import Settings
from kbof_jax.weights import hub
from kbof_jax.weights.dinov2 import ENCODER, convert_dinov2
from kbof_jax.weights.hrnet import convert_hrnet, infer_hrnet
from kbof_jax.weights.model_file import decode_model
from kbof_jax.weights.model_info import ModelInfo, load_info, read_model_file, read_safetensors
from kbof_jax.weights.torch_layers import Tensors, under, without_collections
from kbof_jax.weights.transfer import Transfer, transfer_heads

log = logging.getLogger(__name__)

_HUB_NAMES = ("timm/", "facebook/")


class Start(NamedTuple):
    info: ModelInfo  # of the model to train
    tensors: Tensors  # those that do not start at random


def load_start(init: str, wanted: ModelInfo) -> Start:
    """The start that `--init` names, for a run whose settings and data describe the model `wanted`."""
    if init == "none":
        return Start(wanted, {})
    return _from_hub(init, wanted) if _is_on_hub(init) else _from_model(init, wanted)


def followed_model(settings: Settings) -> ModelInfo | None:
    """The model whose network takes the place of the recipe's, where `model.follow_init` asks for that."""
    if not settings.model.follow_init or settings.init == "none" or _is_on_hub(settings.init):
        return None
    info = load_info(settings.init)
    if info.generator.backbone == settings.model.spec().backbone:
        return None
    log.warning(f"Training the network of {settings.init}, so the recipe's model settings do not apply.")
    return info


def _is_on_hub(init: str) -> bool:
    return init.startswith(_HUB_NAMES) and not Path(init).exists()


def _from_hub(repository: str, wanted: ModelInfo) -> Start:
    try:
        weights, source = hub.read_current(repository)
    except UserError as error:
        raise UserError(f"{error} Or pass --init none for random weights.") from error
    backbone = wanted.generator.backbone
    if isinstance(backbone, TransformerSpec):
        tensors = under(ENCODER, convert_dinov2(source, backbone, wanted.input_size))
        return Start(replace(wanted, base=weights if backbone.has_frozen_weights else None), tensors)
    found = infer_hrnet(source)
    return Start(_with_hrnet(repository, wanted, found, gated=True), under("backbone", convert_hrnet(source, found)))


def _from_model(name: str, wanted: ModelInfo) -> Start:
    file = read_model_file(name)
    is_same = read_safetensors(file)[0].generator.backbone == wanted.generator.backbone
    model = decode_model(file, wanted.input_size if is_same else None)
    old, tensors = model.info, without_collections(model.variables)
    backbone = old.generator.backbone
    if isinstance(backbone, HRNetSpec) and isinstance(wanted.generator.backbone, HRNetSpec):
        info = _with_hrnet(name, wanted, backbone, gated=old.generator.upsampling != "gaussian")
        if info.generator.upsampling == "nearest" != old.generator.upsampling:
            raise UserError(f"{name} has learned upsampling. Pass --config.model.upsampling=gaussian.")
    elif isinstance(backbone, TransformerSpec) and backbone == wanted.generator.backbone:
        info = replace(wanted, base=old.base)
    else:
        raise UserError(f"{name} is another network than this run's. Use its recipe, or pass --init none.")

    heads = transfer_heads(tensors, old, info)
    log.info(_describe_transfer(name, heads, info.skeleton))
    backbone_tensors = {path: tensor for path, tensor in tensors.items() if path.startswith("backbone/")}
    return Start(replace(info, training_pictures=old.training_pictures), backbone_tensors | heads.tensors)


def _describe_transfer(name: str, heads: Transfer, skeleton: Skeleton) -> str:
    if not heads.stages:
        return f"Keeping the backbone of {name}. Its heads are of another design, so this run's start anew."
    new = [joint for joint in skeleton.joints if joint not in heads.joints]
    kept = (
        f"Keeping the backbone of {name}, its stages {', '.join(heads.stages)}, and their outputs for "
        f"{len(heads.joints)} of {len(skeleton.joints)} joints and {heads.limbs} of {len(skeleton.limbs)} limbs."
    )
    return f"{kept} New joints: {first_few(new, 6)}." if new else kept


def _with_hrnet(name: str, wanted: ModelInfo, backbone: HRNetSpec, gated: bool) -> ModelInfo:
    """With `gated`, the weights know only nearest upsampling, so the Gaussian kind must begin switched off."""
    if backbone != wanted.generator.backbone:
        for key, spec in HRNETS.items():
            if spec == backbone:
                raise UserError(f"{name} is another network than this run's. Pass --config.model.backbone={key}.")
        if any(side % backbone.size_multiple for side in wanted.input_size):
            raise UserError(f"{name} needs a config.model.input_size in multiples of {backbone.size_multiple}.")
        log.warning(f"Training the HRNet of {name}, of widths {backbone.widths}, in place of the recipe's.")
    upsampling = wanted.generator.upsampling
    upsampling = "gated" if gated and upsampling == "gaussian" else upsampling
    return replace(wanted, generator=replace(wanted.generator, backbone=backbone, upsampling=upsampling))
