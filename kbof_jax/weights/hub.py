"""Pretrained weights from the Hugging Face hub, or from a folder."""

import hashlib
import logging
import os
import re
import sys
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from kbof_jax.core.errors import UserError
from kbof_jax.core.process import cache_folder
from kbof_jax.weights.model_info import HubWeights
from kbof_jax.weights.torch_layers import Source, Tensors

log = logging.getLogger(__name__)

_FILE = "model.safetensors"


def read_current(repository: str) -> tuple[HubWeights, Source]:
    """Whatever the repository holds, with the name by which `read` finds exactly that again."""
    path = fetch(repository)
    return HubWeights(repository, _sha256(path)), Source(repository, read_tensors(path))


def read(weights: HubWeights) -> Source:
    path = fetch(weights.repository)
    if _sha256(path) != weights.sha256:
        raise UserError(
            f"{path} is not the {weights.repository} that this model needs, whose SHA-256 is {weights.sha256}. "
            f"Delete it to download it again, or put the right file at {_own_copy(weights.repository)}."
        )
    return Source(weights.repository, read_tensors(path))


def read_tensors(path: Path) -> Tensors:
    try:
        return safetensors.numpy.load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise UserError(f"{path} is damaged or is no safetensors file ({error}). Fetch it again.") from error


def fetch(repository: str) -> Path:
    """The repository's weights on this machine. The network is used only if they are not here yet."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise UserError(f"{repository!r} is no name of a hub repository, as facebook/dinov2-small is. Check it.")
    own_copy = _own_copy(repository)
    if own_copy.is_file():
        return own_copy
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the client is imported
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, _FILE)
        if isinstance(cached, str):
            return Path(cached)
        if sys.stderr.isatty():  # it heads the client's progress bar
            log.info(f"Downloading {repository}. This happens once.")
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client and its HTTP library raise many kinds
        raise UserError(
            f"The weights {repository} are not on this machine and could not be downloaded ({type(error).__name__}). "
            f"Fetch https://huggingface.co/{repository}/resolve/main/{_FILE} and put it at {own_copy}."
        ) from error


def _own_copy(repository: str) -> Path:
    return Path(os.environ.get("KBOF_WEIGHTS") or cache_folder() / "weights") / repository / _FILE


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
