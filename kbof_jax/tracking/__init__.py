"""Identities and smoothing, from frame to frame."""
