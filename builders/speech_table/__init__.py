from .speech_table import SpeechTable as SpeechTable
