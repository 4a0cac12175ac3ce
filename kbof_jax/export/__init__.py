"""JAX functions as ONNX graphs: writing them, quantising them and running them."""
