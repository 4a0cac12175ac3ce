"""Convolutions and their gradients as the matrix products that XLA runs fastest on a CPU.

XLA's own convolution computes in float32, and its kernel gradient is far slower still inside a loop. Only an
untransposed product uses the bfloat16 instructions.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from kbof_jax.models.cache_blocking import by_example
from kbof_jax.models.packing import pack, unpack


def supports(x: Array, kernel: Array, stride: int) -> bool:
    """Whether `dense` takes this convolution."""
    return (len(kernel), stride) in {(1, 1), (3, 1), (3, 2)} and x.shape[1] % stride == x.shape[2] % stride == 0


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def dense(
    x: Float[Array, "n h w i"], kernel: Float[Array, "k k i o"], stride: int, bfloat16: bool
) -> Float[Array, "n h_out w_out o"]:
    if stride == 2:  # products would be a little faster, but these layers are many and would compile much longer
        return _native(x, kernel, stride=2, padding=(1, 1))
    packed = pack(x, bfloat16)
    if len(kernel) == 1:
        return _product(packed, kernel[0, 0])
    return by_example(lambda own: (_sum_rows(_side_by_side(own), kernel), None), packed)[0]


def _forward(x: Array, kernel: Array, stride: int, bfloat16: bool) -> tuple[Array, tuple[Array, Array]]:
    return dense(x, kernel, stride, bfloat16), (pack(x, bfloat16), kernel)


def _backward(stride: int, bfloat16: bool, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return by_example(partial(_gradients, kernel, stride), x, pack(gradient, bfloat16))


def _gradients(kernel: Array, stride: int, x: Array, g: Array) -> tuple[Array, Array]:
    turned = kernel[::-1, ::-1].swapaxes(2, 3)
    if len(kernel) == 1:
        return _product(g, turned[0, 0]), _sum_over_cells(x, g).reshape(kernel.shape)
    if stride == 2:
        spread = _native(unpack(g).astype(jnp.float32), transposed_taps(turned), stride=1, padding=(0, 1))
        return pixel_shuffle(spread), _sum_over_cells(_halving_patches(x), g).reshape(kernel.shape)
    if x.shape[-1] > g.shape[-1]:  # transposing is the slow part, so leave it to the narrower operand
        kernel_gradient = _kernel_gradient(g, x)[::-1, ::-1].swapaxes(2, 3)
    else:
        kernel_gradient = _kernel_gradient(x, g)
    return _sum_rows(_side_by_side(g), turned), kernel_gradient


dense.defvjp(_forward, _backward)


def transposed_taps(kernel: Float[Array, "3 3 i o"]) -> Float[Array, "2 2 i 4*o"]:
    """The 2x2 kernel that, followed by `pixel_shuffle`, is a stride-2 transposed convolution."""
    # Output 2u + p reads input u + d through tap 2d + 1 - p. The padding stands for tap 3.
    inputs, outputs = kernel.shape[2:]
    taps = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0))).reshape(2, 2, 2, 2, inputs, outputs)
    return taps[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5).reshape(2, 2, inputs, 4 * outputs)


@partial(jax.jit, static_argnums=1)  # this keeps its name in a trace, where the exporter finds it
def pixel_shuffle(x: Float[Array, "n h w c"], scale: int = 2) -> Float[Array, "n fine_h fine_w fewer_c"]:
    batch, height, width, _ = x.shape
    return x.reshape(batch, height, width, scale, -1).swapaxes(2, 3).reshape(batch, scale * height, scale * width, -1)


def _native(x: Array, kernel: Array, stride: int, padding: tuple[int, int]) -> Array:
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, [padding] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _product(packed: Array, matrix: Array) -> Array:
    """Multiply the last axis of a packed array by a matrix, summing in float32."""
    rows = unpack(packed).reshape(-1, packed.shape[-1])
    product = jnp.dot(rows, unpack(matrix).astype(rows.dtype), preferred_element_type=jnp.float32)
    return product.reshape(*packed.shape[:-1], -1)


def _side_by_side(x: Array) -> Array:
    """Each cell between its left and right neighbours, with a blank row above and below: (n, h + 2, w, 3c)."""
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return jnp.concatenate([padded[:, :, left : left + x.shape[2]] for left in range(3)], axis=-1)


def _sum_rows(side_by_side: Array, kernel: Array) -> Array:
    """Finish a 3x3 convolution: one product gives a term for each row of the kernel, and those shift into place."""
    rows = _product(side_by_side, kernel.transpose(1, 2, 0, 3).reshape(side_by_side.shape[-1], -1))
    top, middle, bottom = jnp.split(rows, 3, axis=-1)
    return top[:, :-2] + middle[:, 1:-1] + bottom[:, 2:]


def _kernel_gradient(x: Array, g: Array) -> Array:
    """All nine taps in one product: three vertical shifts of x against three horizontal shifts of g."""
    batch, height, width, inputs = x.shape

    def shift(planes: Array) -> Array:
        padded = jnp.pad(planes.reshape(inputs, batch, -1), ((0, 0), (0, 0), (2 * width, 2 * width)))
        rows = [padded[:, :, row * width : (row + height + 2) * width] for row in range(3)]
        return unpack(jnp.concatenate(rows).reshape(3 * inputs, -1))

    planes = x.reshape(-1, inputs).T
    shifted = shift(lax.optimization_barrier(planes))  # a transpose is slow once it is fused into its reader
    taps = _product(shifted, _side_by_side(g).reshape(-1, 3 * g.shape[-1]))
    return taps.reshape(3, inputs, 3, -1)[:, :, ::-1].swapaxes(1, 2)


def _sum_over_cells(x: Array, g: Array) -> Array:
    """The sum over cells of the outer product of x's and g's channels."""
    if x.shape[-1] > g.shape[-1]:
        return _sum_over_cells(g, x).T
    planes = jnp.pad(x.reshape(-1, x.shape[-1]).T, ((0, 1), (0, 0)))  # keeps the transpose out of the product
    return _product(planes, g.reshape(-1, g.shape[-1]))[:-1]


def _halving_patches(x: Array) -> Array:
    """The 3x3 patch round every second cell: (n, h/2, w/2, 9c)."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0)))
    rows = jnp.concatenate([padded[:, :, left : left + width - 1 : 2] for left in range(3)], axis=-1)
    return jnp.concatenate([rows[:, top : top + height - 1 : 2] for top in range(3)], axis=-1)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 1 c"], dilation: int) -> Float[Array, "n h w c"]:
    return sum((shifted * kernel[tap][0] for tap, shifted in _neighbours(x, dilation).items()), start=jnp.zeros(()))


def _depthwise_backward(dilation: int, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    neighbours = _neighbours(g, dilation)
    unused = jnp.zeros(x.shape[-1])
    taps = [(neighbours[tap] * x).sum(axis=(0, 1, 2)) if tap in neighbours else unused for tap in reversed(_TAPS)]
    return depthwise(g, kernel[::-1, ::-1], dilation), jnp.stack(taps).reshape(kernel.shape)


depthwise.defvjp(lambda x, kernel, dilation: (depthwise(x, kernel, dilation), (x, kernel)), _depthwise_backward)

_TAPS = [(row, column) for row in range(3) for column in range(3)]


def _neighbours(x: Array, dilation: int) -> dict[tuple[int, int], Array]:
    """What each tap of a dilated 3x3 kernel reads, less the taps that see only padding."""
    _, height, width, _ = x.shape
    down, across = (dilation if dilation < side else 0 for side in (height, width))
    padded = jnp.pad(x, ((0, 0), (down, down), (across, across), (0, 0)))
    return {
        (row, column): padded[:, row * down : row * down + height, column * across : column * across + width]
        for row, column in _TAPS
        if (down or row == 1) and (across or column == 1)
    }
