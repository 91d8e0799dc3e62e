"""The files that the docs' examples name. A page gets those that its examples mention."""

import json
import re
import shutil

import numpy as np

import shardsmith

from . import ctc, people
from .archives import zip_of
from .captions import coco
from .conversations import chat, picture, save_rows
from .downloads import mls
from .features import write_captions, write_features
from .images import plain, tar_of, write_tree
from .outputs import ROOT
from .speech import common_voice, kaldi, librispeech, sound_file, spoken_parquet, tone, write_files
from .subtitles import srt
from .video import write_video

MAKERS = {}


def provide(code, folder):
    for name, make in MAKERS.items():
        if re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w.-])", code):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            make(folder / name)


def makes(*names):
    """The function is given the path of the file or folder to make."""

    def register(make):
        MAKERS.update(dict.fromkeys(names, make))
        return make

    return register


@makes("cv")
def _english(path):
    common_voice(path / "en", locale="en")


@makes("cv-corpus-17.0")
def _release(path):
    common_voice(path / "hi")
    common_voice(path / "ar", locale="ar")


@makes("hindi-clips", "more-clips")
def _short_sentences(path):
    ctc.corpus(path, train=["यह ठीक है।", "नमस्ते!"])


@makes("LJSpeech-1.1")
def _ljspeech(path):
    write_files(path, {"metadata.csv": "LJ001-0001|In 1450|In fourteen fifty\n", "wavs/LJ001-0001.wav": None})


@makes("LibriSpeech")
def _librispeech(path):
    librispeech(path, ["train-clean-100", "test-clean"])


@makes("mls_polish")
def _mls(path):
    write_files(path.parent, mls())


@makes("kaldi-recipe")
def _kaldi(path):
    kaldi(path)


@makes("calls.csv")
def _calls(path):
    write_files(path.parent, {path.name: "Take,Words said,Agent\ncall,Hello,Ann\n", "call.wav": None})


@makes("meeting.jsonl")
def _meeting(path):
    rows = re.search(r"```json\n(.*?)```", (ROOT / "docs/speech.md").read_text("utf-8"), re.DOTALL)[1]
    write_files(path.parent, {path.name: rows, "meeting.mp3": sound_file(tone(8), format="MP3")})


@makes("spoken-dataset")
def _spoken(path):
    write_files(path, {"data/train.parquet": spoken_parquet()})


@makes("out")
def _built(path):
    corpus = common_voice(path.with_name(".out-corpus"), locale="en")
    shardsmith.build(corpus, path, model="openai/whisper-tiny", num_proc=1)


@makes("examples")
def _examples(path):
    shutil.copytree(ROOT / "examples", path)


@makes("recordings")
def _recordings(path):
    prompts = "file,text\nloud.wav,HELLO\nquiet.wav,Hush\n"
    write_tree(
        path, {"prompts.csv": prompts, "loud.wav": sound_file(), "quiet.wav": sound_file(tone() / 100)}
    )


@makes("talks")
def _talks(path):
    for name in ("rain", "wind"):
        cues = srt((0, 1, f"The {name}"), (1, 2.5, "is <i>coming</i>."), (2.5, 3, "[Music]"))
        write_files(path, {f"{name}.wav": sound_file(tone(3)), f"{name}.en.srt": cues})


@makes("pets")
def _pets(path):
    write_tree(path, [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(3)])


@makes("imagenet")
def _imagenet(path):
    write_tree(path, [f"train/{noun}/{noun}_1.JPEG" for noun in ("n01440764", "n01443537")])
    (path / "LOC_synset_mapping.txt").write_text("n01440764 tench\nn01443537 goldfish\n")


@makes("ILSVRC2012_img_train.tar")
def _imagenet_tar(path):
    nouns = ("n01440764", "n01443537")
    path.write_bytes(tar_of({f"{noun}.tar": tar_of({f"{noun}_1.JPEG": plain()}) for noun in nouns}))


def _chats(path, images):
    write_tree(images, {f"{number}.png": picture(number) for number in range(3)})
    path.write_text(json.dumps([chat("<image>What?", id=n, image=f"{n % 3}.png") for n in range(50)]))


@makes("chats.json")
def _chats_beside_images(path):
    _chats(path, path.parent)


@makes("llava_instruct_150k.json")
def _llava(path):
    _chats(path, path.parent / "coco/train2017")


@makes("corpus")
def _nemo_corpus(path):
    _chats(path / "dataset.json", path / "images")


@makes("preferences.jsonl")
def _preferences(path):
    save_rows(path, [{"prompt": "Is it raining?", "chosen": "Yes.", "rejected": "Fish."}])


@makes("clips.jsonl")
def _clips(path):
    write_video(path.with_name("clip.mp4"))
    save_rows(path, [chat("<video>What happens?", video="clip.mp4")])


@makes("scenes.csv")
def _scenes(path):
    write_video(path.with_name("film.mp4"))
    path.write_text("video,start,end,caption\nfilm.mp4,0.2,1,Waves roll.\nfilm.mp4,1,1.8,They break.\n")


@makes("ucf101")
def _ucf101(path):
    lists = {"trainlist01.txt": "Archery/a.avi 1\n", "testlist01.txt": "Archery/b.avi\n"}
    write_tree(path / "ucfTrainTestlist", lists)
    (folder := path / "UCF-101/Archery").mkdir(parents=True)
    for name in "ab":
        write_video(folder / f"{name}.avi", 8, codec="mpeg4")


@makes("coco")
def _coco(path):
    coco(path)


@makes("portraits")
def _portraits(path):
    write_tree(path, {"10_ann/1.jpg": plain(), "10_ann/1.txt": "A woman.\nAnn, smiling.\n"})


@makes("how2")
def _how2(path):
    train, val = ["a", "b"], ["-0X2mXPy3Mc"]
    arrays = {video: np.ones((5, 8), np.float16) for video in train + val}
    write_features(path, arrays, how2_s3d_train=train, how2_s3d_val=val)
    write_captions(path / "raw_caption.json", {video: ["Cut the onion."] for video in arrays})


@makes("pets.zip")
def _zipped_pets(path):
    path.write_bytes(zip_of({"cat/1.jpg": plain(), "dog/1.jpg": plain()}))


@makes("tars")
def _tars(path):
    files = {f"{n:03}.tar": tar_of({f"{n}.jpg": plain(), f"{n}.txt": b"red"}) for n in range(100)}
    write_tree(path, files)


@makes("coco-tars", "mpii-tars")
def _people(path):
    for shard in range(2):
        samples = {f"{shard}/{n}": people.members([people.person(n)], n) for n in range(2)}
        people.write_tar(path / f"{shard:06}.tar", samples)


@makes("lsp.npz")
def _evaluation_set(path):
    people.evaluation_set(path.parent, "lsp", 3)
    path.with_name("images").rename(path.with_name("lsp"))


@makes("data.yaml", "mix.yaml")
def _as_its_page_shows_it(path):
    pages = "".join(page.read_text("utf-8") for page in sorted((ROOT / "docs").glob("*.md")))
    path.write_text(re.search(rf"```yaml\n# {path.name}\n(.*?)```", pages, re.DOTALL)[1])
