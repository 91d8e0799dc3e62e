"""Collators, which turn rows into a model's batch."""

from .training.chat_collator import ChatCollator
from .training.collators import CLIPCollator, CTCCollator, WhisperCollator

__all__ = ["CLIPCollator", "CTCCollator", "ChatCollator", "WhisperCollator"]
