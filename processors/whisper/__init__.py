from shardsmith.collators import WhisperCollator as WhisperCollator

from .whisper import Whisper as Whisper
