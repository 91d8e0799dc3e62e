"""Collators, which turn rows into a model's batch."""

from .training.collators import WhisperCollator

__all__ = ["WhisperCollator"]
