"""Collators, which turn rows into a model's batch."""

from .training.chat_collator import ChatCollator
from .training.collators import CTCCollator, WhisperCollator

__all__ = ["CTCCollator", "ChatCollator", "WhisperCollator"]
