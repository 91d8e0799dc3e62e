from .transcribe import Transcribe as Transcribe
