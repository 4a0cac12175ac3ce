"""Skeletons, crop geometry, errors and safe file writes: what every other layer shares."""
