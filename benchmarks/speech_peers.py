"""What benchmarks/speech.py compares with: `python speech_peers.py recipe|floor CORPUS OUT MODEL`."""

import csv
import sys
from multiprocessing import Pool
from pathlib import Path
from typing import Any

WORKERS = 2


def read_rows(corpus: Path) -> list[dict[str, str]]:
    with open(corpus / "validated.tsv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def recipe(corpus: Path, out: Path, model: str) -> None:
    """The usual way: `Audio(sampling_rate=16000)`, then `map` with a `WhisperProcessor`."""
    from datasets import Audio, Dataset
    from transformers import WhisperProcessor

    rows = read_rows(corpus)
    columns = {
        "audio": [str(corpus / "clips" / row["path"]) for row in rows],
        "sentence": [row["sentence"] for row in rows],
    }
    dataset = Dataset.from_dict(columns).cast_column("audio", Audio(sampling_rate=16000))
    processor = WhisperProcessor.from_pretrained(model, language="hi", task="transcribe")

    def prepare(row: dict[str, Any]) -> dict[str, Any]:
        features = processor.feature_extractor(row["audio"]["array"], sampling_rate=16000).input_features[0]
        return {"input_features": features, "labels": processor.tokenizer(row["sentence"]).input_ids}

    out.mkdir()
    dataset.map(
        prepare, remove_columns=list(columns), num_proc=WORKERS, cache_file_name=str(out / "map.arrow")
    )


def decode_and_resample(path: Path) -> int:
    import soundfile
    import soxr

    samples, rate = soundfile.read(path, dtype="float32")
    return len(soxr.resample(samples, rate, 16000, "HQ"))


def floor(corpus: Path, out: Path, model: str) -> None:
    """Decoding and resampling alone, with nothing written."""
    with Pool(WORKERS) as pool:
        pool.map(decode_and_resample, [corpus / "clips" / row["path"] for row in read_rows(corpus)], 25)


if __name__ == "__main__":
    {"recipe": recipe, "floor": floor}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
