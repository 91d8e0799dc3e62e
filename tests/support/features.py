"""Small corpora of per-video arrays."""

import json
from functools import cache

import numpy as np

BERT = "google-bert/bert-base-uncased"


def ragged(count, width=4, dtype=np.float16):
    """Arrays of 0 to 6 rows, by id."""
    random = np.random.default_rng(0)
    return {f"v{n:03d}": random.normal(0, 50, ((n + 1) % 7, width)).astype(dtype) for n in range(count)}


def write_features(folder, arrays, **lists):
    """`arrays` go in `folder/features`, and each keyword is a `.lst` file of ids."""
    for video, array in arrays.items():
        (path := folder / "features" / f"{video}.npy").parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    for name, ids in lists.items():
        (folder / f"{name}.lst").write_text("".join(f"{video}\n" for video in ids), "utf-8")
    return folder


def write_captions(path, texts):
    """A caption every 2.1 seconds for each of a video's `texts`."""
    captions = {
        video: {
            "start": [2.1 * n for n in range(len(clips))],
            "end": [2.1 * n + 2 for n in range(len(clips))],
            "text": clips,
        }
        for video, clips in texts.items()
    }
    path.write_text(json.dumps(captions))
    return captions


@cache
def bert_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(BERT, allow_patterns=["config.json", "tokenizer*.json", "vocab.txt"])


def assert_same_array(actual, expected):
    """Bit for bit, so that NaNs and the sign of zero count."""
    native = expected.astype(expected.dtype.newbyteorder("="))
    assert (actual.dtype, actual.shape) == (native.dtype, native.shape)
    assert actual.tobytes() == native.tobytes()
