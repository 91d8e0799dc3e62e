from .subtitles import Subtitles as Subtitles
