"""Losses, the two update steps, and the loop around them."""
