"""From a data set to batches of uint8 crops. The only layer that may import TensorFlow."""
