"""How a network computes on a device. Parameters, statistics and outputs are float32 under every choice."""

from dataclasses import dataclass
from typing import Literal

import jax

from kbof_jax.core.process import cpu_has_bfloat16

Precision = Literal["auto", "float32"]


@dataclass(frozen=True)
class Arithmetic:
    """The default is exact and plain, and runs anywhere."""

    bfloat16: bool = False
    tuned_for_cpu: bool = False

    @property
    def operands(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def activations(self) -> str:
        # XLA widens bfloat16 for every step on a CPU but a product, so storing it there only adds conversions.
        return "float32" if self.tuned_for_cpu else self.operands


def choose_arithmetic(precision: Precision = "auto") -> Arithmetic:
    """The fastest arithmetic of the default device that `precision` allows."""
    device = jax.local_devices()[0]
    return Arithmetic(bfloat16=precision == "auto" and _has_bfloat16(device), tuned_for_cpu=device.platform == "cpu")


def _has_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        return cpu_has_bfloat16()
    return device.platform == "tpu" or float(getattr(device, "compute_capability", 0)) >= 8
