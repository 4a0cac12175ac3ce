"""The one convolution that every network uses."""

from jax import lax
from jaxtyping import Array, Float

from kbof_jax.models import cpu_conv
from kbof_jax.models.arithmetic import Arithmetic


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "k k i o"],
    arithmetic: Arithmetic,
    stride: int = 1,
    dilation: int = 1,
) -> Float[Array, "n h_out w_out o"]:
    """A zero-padded convolution, centred on pixels 0, stride, 2 * stride... as PyTorch's is.

    A kernel with one input channel is depthwise.
    """
    size, groups = kernel.shape[0], x.shape[-1] // kernel.shape[2]
    if arithmetic.tuned_for_cpu:
        if size == 1:
            x, stride = x[:, ::stride, ::stride], 1
        if groups > 1 and (size, stride, kernel.shape[3]) == (3, 1, groups):
            return cpu_conv.depthwise(x, kernel, dilation)
        if groups == dilation == 1 and cpu_conv.supports(x, kernel, stride):
            return cpu_conv.dense(x, kernel, stride, arithmetic.bfloat16)
    return lax.conv_general_dilated(
        x.astype(arithmetic.activations),
        kernel.astype(arithmetic.activations),
        window_strides=(stride, stride),
        padding=[(dilation * (size // 2),) * 2] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        # A GPU would otherwise round float32 operands to TensorFloat-32.
        precision=None if arithmetic.bfloat16 else "highest",
    )
