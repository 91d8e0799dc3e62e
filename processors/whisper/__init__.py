from shardsmith.collators import WhisperCollator as WhisperCollator

from .languages import language_code as language_code
from .whisper import Whisper as Whisper
