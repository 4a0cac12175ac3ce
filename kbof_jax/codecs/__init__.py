"""Keypoints to maps and back. Pure functions of arrays."""
