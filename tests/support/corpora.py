"""A small corpus for each builder. Each has one bad row, and its maker says how many rows in all."""

import shutil

import numpy as np
from datasets import Audio, Image, Value

from . import people
from .conversations import chat, picture, save_rows
from .downloads import DOWNLOADS, EXTRAS, talk
from .features import write_features
from .images import plain, tar_of
from .rows import build_rows
from .speech import common_voice, kaldi, librispeech, parquet_file, sound_file, speech_list, write_files
from .subtitles import srt
from .video import write_video

SPEECH = ("common_voice", "hf_dataset", "kaldi", "librispeech", "speech_table", "subtitles", *DOWNLOADS)


def write_corpus(builder, folder):
    folder.mkdir()
    if builder in DOWNLOADS:
        files = DOWNLOADS[builder]()
        write_files(folder, {name: files[name] for name in files if not name.endswith(EXTRAS)})
        for packed in folder.rglob("*.tar.gz"):
            shutil.unpack_archive(packed, packed.parent)
        return 3
    return globals()[f"_{builder}"](folder)


def _captioned_images(folder):
    captions = "image,caption\na.jpg,A cat\nb.jpg,A dog\nc.jpg,A fox\na.jpg,A kitten\n"
    write_files(folder, {"captions.csv": captions, "images/a.jpg": plain(), "images/c.jpg": plain()})
    return 3


def _common_voice(folder):
    (common_voice(folder, locale="en") / "clips/dev_0.wav").unlink()
    return 8


def _hf_dataset(folder):
    rows = [
        {"audio": {"bytes": clip}, "text": "hi", "lang": "en"} for clip in (sound_file(), b"", sound_file())
    ]
    features = {"audio": Audio(), "text": Value("string"), "lang": Value("string")}
    write_files(folder, {"data/train.parquet": parquet_file(rows, features)})
    return 3


def _image_folder(folder):
    write_files(folder, {"cat/a.jpg": plain(), "cat/b.jpg": b"", "dog/c.jpg": plain()})
    return 3


def _kaldi(folder):
    files = {"data/train/utt2lang": "ann-1 en\nbob-1 hi\n", "data/train/text": "ann-1 HI\nbob-1 HO\n"}
    write_files(kaldi(folder), files)
    return 3


def _librispeech(folder):
    next(librispeech(folder, ["train-clean-100", "dev-clean"]).rglob("*.flac")).write_bytes(b"junk")
    return 4


def _people(folder):
    samples = {f"coco/{n}": people.members([people.person(n)], n) for n in range(3)}
    samples["coco/1"] = dict.fromkeys(samples["coco/1"], b"junk")
    people.write_tar(folder / "000000.tar", samples)
    return 3


def _sharegpt(folder):
    write_files(folder, {"a.png": picture(0)})
    save_rows(
        folder / "chats.jsonl", [chat("<image>What?", image=name) for name in ("a.png", "b.png", "a.png")]
    )
    return 3


def _shardsmith_dataset(folder):
    rows = [{"image": content} for content in (plain(), b"junk", plain())]
    build_rows(folder, {"image": Image()}, {"train": rows}, sample_timeout="none")
    return 3


def _speech_table(folder):
    speech_list(folder, {"a.wav": None, "b.wav": b"", "c.wav": None})
    return 3


def _subtitles(folder):
    cues = srt((0, 1, "Hello."), (1.5, 1.2, "Backwards."), (2, 3, "Bye."))
    write_files(folder, {"audio/talk.wav": talk(), "subs/talk.en.srt": cues})
    return 3


def _video_clips(folder):
    clips = "video,start,end,caption\na.mp4,0,0.2,One\na.mp4,0.3,0.1,Backwards\na.mp4,0.2,0.4,Two\n"
    write_video(write_files(folder, {"clips.csv": clips}) / "a.mp4", 12)
    return 3


def _video_features(folder):
    write_features(folder, {video: np.ones((5, 8), np.float16) for video in "ab"}, train=["a", "gone", "b"])
    return 3


def _webdataset(folder):
    members = {
        "a.jpg": plain(),
        "a.json": b"1",
        "b.jpg": plain(),
        "b.json": b"{",
        "c.jpg": plain(),
        "c.json": b"2",
    }
    write_files(folder, {"000.tar": tar_of(members)})
    return 3
