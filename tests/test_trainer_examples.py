"""examples/train_*.py, with tiny random models."""

import runpy
import shutil
import sys

import pytest
from support.ctc import checkpoint, corpus
from support.outputs import IN_PROCESS, ROOT
from support.peers import transformers
from support.speech import sound_file, tone, write_files

import shardsmith
from shardsmith.collators import WhisperCollator

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:'pin_memory'")]

TEXTS = ["one two", "three", "four five"]


@pytest.fixture
def losses(tmp_path, out, monkeypatch, capsys):
    def run(script, model):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, str(out), str(model), "--steps", "4", "--rate", "0.02"])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        *_, before, _, after = capsys.readouterr().out.rstrip(".\n").split()
        return float(before), float(after)

    return run


def test_ctc(tmp_path, out, losses):
    model, source = checkpoint(tmp_path / "model"), corpus(tmp_path / "corpus", train=TEXTS)
    shardsmith.build(source, out, processor="transformers", model=model, vocabulary="new", **IN_PROCESS)
    before, after = losses("train_ctc.py", model)
    assert after < 0.8 * before
    transformers.AutoProcessor.from_pretrained(tmp_path / "ctc-run/checkpoint-4")


def test_whisper_on_windows_with_and_without_a_prompt(tmp_path, out, tiny, losses):
    sizes = {"d_model": 12, "encoder_layers": 0, "decoder_layers": 1, "decoder_ffn_dim": 8}
    config = transformers.WhisperConfig.from_pretrained(tiny, **sizes)
    transformers.set_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(tmp_path / "model")
    shutil.copy(f"{tiny}/generation_config.json", tmp_path / "model")
    cues = "".join(
        f"{n + 1}\n00:00:{2 * n}0,000 --> 00:00:{2 * n + 1}5,000\n{TEXTS[n]}\n\n" for n in range(3)
    )
    source = write_files(tmp_path / "corpus", {"talk.wav": sound_file(tone(56)), "talk.srt": cues})
    shardsmith.build(source, out, model=tiny, language="en", timestamps=1, previous_text=1, **IN_PROCESS)
    labels = WhisperCollator()(list(shardsmith.read(out)))["labels"]
    assert sorted(labels[:, 0].tolist()) == [-100, -100, 50259]
    before, after = losses("train_whisper.py", tmp_path / "model")
    assert after < before - 0.3
