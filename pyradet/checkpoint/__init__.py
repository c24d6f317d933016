"""Checkpoints: their format, where they come from, and starting from other weights."""
