"""`kbof import`."""

import logging
from argparse import Namespace
from pathlib import Path

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder
from kbof_jax.weights.model_file import load_model, save_model
from kbof_jax.weights.pose_checkpoint import import_checkpoint, training_data_of

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    out = options.out
    if out.suffix != ".safetensors":
        raise UserError(f"--out names a model file, so it must end in .safetensors. Try {out}.safetensors.")
    if out.exists() and not _is_import_of(out, options.checkpoint):
        raise UserError(f"{out} already exists, and is no import of this checkpoint. Choose another --out.")
    model, notes = import_checkpoint(options.checkpoint, options.convention, options.input_size)
    for note in notes:
        log.warning(f"{options.checkpoint.name}: {note}")
    make_folder(out.parent)
    save_model(out, model)
    info = model.info
    print(
        f"Wrote {out}: an HRNet with {len(info.skeleton.joints)} joints, "
        f"for crops of {info.input_size[0]}x{info.input_size[1]} in the {info.convention} convention."
    )


def _is_import_of(model: Path, checkpoint: Path) -> bool:
    try:
        return load_model(model).info.training_data == training_data_of(checkpoint)
    except UserError:
        return False
