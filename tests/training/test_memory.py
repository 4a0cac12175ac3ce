import jax
import pytest

from kbof_jax.core.errors import UserError
from kbof_jax.training.memory import advice_on_memory
from kbof_jax.training.settings import Settings


def test_a_failed_allocation_names_overrides_that_the_devices_can_share():
    advice = r"Out of memory \(RESOURCE_EXHAUSTED.*accumulation=5, .*--precision auto"
    with pytest.raises(UserError, match=advice), advice_on_memory(Settings(accumulation=2, precision="float32"), 100):
        jax.jit(lambda: jax.numpy.ones(2**50, "uint8"))().block_until_ready()


def test_other_errors_pass():
    with pytest.raises(jax.errors.JaxRuntimeError), advice_on_memory(Settings(), 64):
        raise jax.errors.JaxRuntimeError("INTERNAL: something else")
