"""What benchmarks/speech.py compares with: `python speech_peers.py NAME CORPUS OUT MODEL`."""

import csv
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import Pool, get_context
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


def lhotse_cut(corpus: Path, row: dict[str, str]) -> Any:
    from lhotse import Recording, SupervisionSegment

    recording = Recording.from_file(corpus / "clips" / row["path"])
    cut = recording.to_cut()
    cut.supervisions = [SupervisionSegment(cut.id, recording.id, 0, cut.duration, text=row["sentence"])]
    return cut


def lhotse(corpus: Path, out: Path, model: str) -> None:
    """Manifests, then `WhisperFbank`. It neither pads to 30 s nor tokenises: training does that later."""
    from lhotse import CutSet, WhisperFbank

    extractor = WhisperFbank()
    # Its own pool spawns, so that each worker would import torch again.
    with ProcessPoolExecutor(WORKERS, get_context("fork")) as pool:
        cuts = CutSet.from_cuts(pool.map(partial(lhotse_cut, corpus), read_rows(corpus), chunksize=25))
        cuts = cuts.resample(16000).compute_and_store_features(
            extractor, out / "features", num_jobs=WORKERS, executor=pool, progress_bar=False
        )
    cuts.to_file(out / "cuts.jsonl.gz")
    # It skips a clip that fails to load, which would pass for speed.
    assert len(cuts) == len(read_rows(corpus))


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
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
