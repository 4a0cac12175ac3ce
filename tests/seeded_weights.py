import math

import numpy as np


def seeded_weights(shapes):
    """A PyTorch state dict of these shapes. NumPy promises never to change `RandomState`'s stream."""
    random, tensors = np.random.RandomState(0), {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            tensors[name] = random.standard_normal(shape) / math.sqrt(2 * math.prod(shape[1:]))
        elif name.endswith(("weight", "running_var")):
            tensors[name] = random.uniform(0.7, 1.3, shape)
        else:
            tensors[name] = random.normal(0, 0.1, shape)
    return {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}
