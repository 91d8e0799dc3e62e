"""Synthesises a small corpus in Common Voice's layout, builds it, and shows the result.

The clips are strings of synthetic vowels. Two rows are bad on purpose, to show rejects.
"""

import random
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np

RATE = 11025
FORMANTS = {"ah": (730, 1090), "eh": (530, 1840), "ee": (270, 2290), "oh": (570, 840), "oo": (300, 870)}
ROWS = {"train": 24, "dev": 4, "test": 4}


def say(vowel: str, pitch: float) -> np.ndarray:
    """The harmonics of a voice, loudest near the vowel's two formants."""
    time = np.arange(RATE // 4) / RATE
    harmonics = np.arange(pitch, RATE / 2, pitch)[:, None]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in FORMANTS[vowel])
    sound = (gains * np.sin(2 * np.pi * harmonics * time)).sum(axis=0) * np.hanning(len(time))
    return 0.5 * sound / np.abs(sound).max()


def make_corpus(folder: Path) -> None:
    chance = random.Random(0)
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    for split, rows in ROWS.items():
        lines = ["client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale"]
        for number in range(rows):
            vowels, pitch = chance.choices(list(FORMANTS), k=chance.randint(2, 6)), chance.randint(90, 240)
            name = f"{split}_{number}.wav"
            with wave.open(str(folder / "clips" / name), "wb") as clip:
                clip.setparams((1, 2, RATE, 0, "NONE", ""))
                clip.writeframes(
                    (np.concatenate([say(v, pitch) for v in vowels]) * 32767).astype("<i2").tobytes()
                )
            lines.append(f"voice{pitch}\t{name}\t{' '.join(vowels).capitalize()}.\t2\t0\ten")
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n", "utf-8")
    (folder / "clips/train_7.wav").write_bytes(b"")
    (folder / "clips/train_13.wav").unlink()


def main(folder: Path) -> None:
    corpus, out = folder / "en", folder / "dataset"
    if not corpus.exists():
        make_corpus(corpus)
    command = ["shardsmith", "build", str(corpus), str(out), "--model", "openai/whisper-tiny"]
    print("$", *command, flush=True)
    if status := subprocess.run([sys.executable, "-m", *command]).returncode:
        raise SystemExit(status)
    print(f"\n$ cat {out / 'rejects.jsonl'}\n{(out / 'rejects.jsonl').read_text('utf-8')}")

    import datasets

    datasets.disable_progress_bars()
    print(f'>>> datasets.load_dataset("{out}", split="train")[0]')
    for column, value in datasets.load_dataset(str(out), split="train").with_format("numpy")[0].items():
        print(
            f"{column:>16}: {f'{value.dtype} array of shape {value.shape}' if np.ndim(value) > 1 else value}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
