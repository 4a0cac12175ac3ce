"""Readers and generators of labelled data. Each gives a `Dataset`."""
