"""Scores of predicted poses against labelled ones."""
