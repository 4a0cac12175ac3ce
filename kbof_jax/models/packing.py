"""bfloat16 values held as 16-bit integers.

On a CPU, XLA widens bfloat16 to float32 to pad, slice, transpose or store it. Integers it moves as they are.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def pack(x: Array, bfloat16: bool) -> Array:
    return lax.bitcast_convert_type(x.astype(jnp.bfloat16), jnp.uint16) if bfloat16 else x


def unpack(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.bfloat16) if x.dtype == jnp.uint16 else x
