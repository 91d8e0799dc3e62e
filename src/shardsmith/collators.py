"""Collators, which turn rows into a model's batch."""

from .training.collators import CTCCollator, WhisperCollator

__all__ = ["CTCCollator", "WhisperCollator"]
