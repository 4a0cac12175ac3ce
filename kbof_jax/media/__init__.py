"""Reading, warping and writing images."""
