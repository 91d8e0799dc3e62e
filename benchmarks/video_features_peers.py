"""The usual way to pack per-video arrays: load a shard's files, concatenate them and save the result."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np

SHARD_VIDEOS = 4096


def save_durably(path: Path, write) -> None:
    with open(path, "wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def pack_shard(files: list[Path], prefix: Path) -> None:
    arrays = [np.load(file) for file in files]
    data, starts = np.concatenate(arrays), np.cumsum([0, *map(len, arrays)])
    save_durably(Path(f"{prefix}_data.npy"), lambda file: np.save(file, data))
    save_durably(Path(f"{prefix}_starts.npy"), lambda file: np.save(file, starts))


def pack(corpus: Path, out: Path) -> None:
    out.mkdir()
    ids = (corpus / "train.lst").read_text().split()
    shards = dict(enumerate(ids[start : start + SHARD_VIDEOS] for start in range(0, len(ids), SHARD_VIDEOS)))
    for number, videos in shards.items():
        pack_shard([corpus / "features" / f"{video}.npy" for video in videos], out / f"train_{number}")
    save_durably(out / "train_meta.pkl", lambda file: pickle.dump(shards, file))


if __name__ == "__main__":
    pack(*map(Path, sys.argv[1:]))
