"""The demo's corpus, in Common Voice's layout.

The clips are strings of synthetic vowels. Two rows are bad on purpose, to show rejects.
"""

import random
from pathlib import Path

import numpy as np
from scipy.io import wavfile

RATE = 11025
FORMANTS = {"ah": (730, 1090), "eh": (530, 1840), "ee": (270, 2290), "oh": (570, 840), "oo": (300, 870)}
ROWS = {"train": 24, "dev": 4, "test": 4}


def say(vowel: str, pitch: float) -> np.ndarray:
    """The harmonics of a voice, loudest near the vowel's two formants."""
    time = np.arange(RATE // 4) / RATE
    harmonics = np.arange(pitch, RATE / 2, pitch)[:, None]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in FORMANTS[vowel])
    sound = (gains * np.sin(2 * np.pi * harmonics * time)).sum(axis=0) * np.hanning(len(time))
    return np.asarray(0.5 * sound / np.abs(sound).max())


def make_corpus(folder: Path) -> None:
    chance = random.Random(0)
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    for split, rows in ROWS.items():
        lines = ["client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale"]
        for number in range(rows):
            vowels, pitch = chance.choices(list(FORMANTS), k=chance.randint(2, 6)), chance.randint(90, 240)
            name = f"{split}_{number}.wav"
            sound = np.concatenate([say(vowel, pitch) for vowel in vowels])
            wavfile.write(folder / "clips" / name, RATE, (sound * 32767).astype("<i2"))
            lines.append(f"voice{pitch}\t{name}\t{' '.join(vowels).capitalize()}.\t2\t0\ten")
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n", "utf-8", newline="\n")
    (folder / "clips/train_7.wav").write_bytes(b"")
    (folder / "clips/train_13.wav").unlink()
