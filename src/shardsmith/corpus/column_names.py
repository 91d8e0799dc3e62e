"""What corpora call their columns of audio, text and the like."""

import re
from collections.abc import Sequence
from itertools import product

# By role, the likeliest first, without underscores.
COLUMN_NAMES = {
    "audio": "audiofilepath audiopath audiofile audiofilename audio wavfilename wavpath wavfile wav "
    "filename filepath path file clip recording",
    "text": "text sentence transcription transcript rawtext normalizedtext normalizedtranscription tgttext "
    "wrd caption",
    "id": "id uttid utteranceid uid key",
    "speaker": "speaker speakerid spkid spk speakername clientid",
    "language": "language locale lang sourcelang",
    "split": "split",
}
_TIMES = {"start": ("offset", "start", "begin"), "end": ("end", "stop"), "duration": ("duration",)}
_UNITS = ("", "s", "sec", "secs", "seconds", "ms")
COLUMN_NAMES |= {
    role: " ".join(map("".join, product(names, ("", "time"), _UNITS))) for role, names in _TIMES.items()
}


def columns_for(role: str, columns: Sequence[str]) -> list[str]:
    """Those of `columns` that have a usual name for a role in `COLUMN_NAMES`, the likeliest first."""
    plain = [re.sub(r"[\s_-]", "", column.lower()) for column in columns]
    return [columns[at] for name in COLUMN_NAMES[role].split() for at, its in enumerate(plain) if its == name]
