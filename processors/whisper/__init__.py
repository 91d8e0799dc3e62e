from .languages import is_english_only as is_english_only
from .languages import language_code as language_code
from .released import WhisperCollator as WhisperCollator
from .whisper import Whisper as Whisper
