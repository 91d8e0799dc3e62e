"""The `transcribe` step. Its rules are tested with a scripted model, and its decoding with real ones."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from datasets import Audio, ClassLabel, Features, Value
from support.chat_models import changed
from support.outputs import IN_PROCESS, cli_in_process, published_bytes, python, rejects
from support.peers import torch, transformers
from support.speech import sound_file, tone, write_files

import shardsmith
from shardsmith import Filtered, Media, ModelFiles, Record, ShardsmithError, UsageError, media
from shardsmith.options import assign
from shardsmith.processors.transcribe import Transcribe
from shardsmith.processors.transcribe.checkpoint import Checkpoint
from shardsmith.processors.transcribe.hypothesis import Hypothesis, ends_in_loop
from shardsmith.processors.transcribe.scoring import Scorer

pytestmark = pytest.mark.torch

COLUMNS = Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})
HEARD = Hypothesis("Hello, world.", "en", avg_logprob=-0.251, no_speech_prob=0.01, is_finished=True)


def swell(seconds=1.0, pitch=440):
    """A sound whose level changes, as that of speech does."""
    samples = tone(seconds, pitch=pitch)
    return samples * np.linspace(0, 1, len(samples), dtype=np.float32)


class Ears:
    in_silence = 0.0

    def __init__(self, heard):
        self.heard, self.languages = heard, []

    def transcribe(self, clips, languages):
        if not clips[0].any():
            return [replace(self.heard, text=" Bye!", no_speech_prob=self.in_silence)] * len(clips)
        self.languages += languages
        return [replace(self.heard, language=language or self.heard.language) for language in languages]


class Scripted(Transcribe):
    def start(self):
        self._recognizer, self._scorer = Ears(HEARD), Scorer({})
        self._in_silence = {}


def prepared(model, kind=Transcribe, columns=COLUMNS, **options):
    assign(step := kind(), {"transcribe_model": model, **options})
    step.builder_columns = columns
    step.prepare()
    return step


@pytest.fixture(scope="module", autouse=True)
def tiny_is_read_once(tiny):
    known = Checkpoint(tiny)
    with pytest.MonkeyPatch.context() as patch:
        module = sys.modules[Transcribe.__module__]
        patch.setattr(module, "Checkpoint", lambda name: known if name == tiny else Checkpoint(name))
        yield


@pytest.fixture(scope="module")
def scripted(tiny):
    return prepared(tiny, Scripted)


def result(step, text=None, language="en", samples=None, says=HEARD.text, **heard):
    step.start()
    step._recognizer.heard = replace(HEARD, text=says, **heard)
    clip = media.decoded_audio(swell() if samples is None else samples, 16000)
    return step.process_batch([Record("a", {"audio": clip, "text": text, "language": language})])[0]


def table(folder, rows, **clips):
    files = {f"{name}.wav": sound_file(samples) for name, samples in {"a": swell(), **clips}.items()}
    return write_files(folder, {**files, "list.csv": "id,audio,text,language\n" + "\n".join(rows) + "\n"})


@pytest.mark.parametrize(
    ("text", "hypothesis", "language", "wer", "cer"),
    [
        ("HELLO WORLD", "Hello, world.", "en", 0, 0),
        ("one cat sat down", "one bat sat", "de", 2 / 4, 5 / 13),
        ("thy self", "thyself", "en", 1, 0),
        ("MISTER GREY DOESN’T HAVE TWENTY ONE", "Mr. Gray doesn't have 21.", "en", 0, 0),
        ("♪ [laughs] so ist es ♪", "So ist es.", "de", 0, 0),
        ("so (sagt er) ist es", "So, sagt er, ist es.", "de", 0, 0),
        ("किताबें यहाँ हैं।", "किताबें यहाँ हैं", "hi", 0, 0),
        ("दिल", "दाल", "hi", 1, 1 / 3),
        ("我们去北京。", "我们 去南京", "zh", 1 / 5, 1 / 5),
        ("ไปไหน", "ไป ไหม", "th", 1 / 5, 1 / 5),
        ("كَتَبَ", "كتب", "ar", 0, 0),
        ("IŞIK STRASSE", "ışık straße", "tr", 0, 0),
        ("[music]", "", "en", 0, 0),
        ("[music]", "go on", "en", 2, 1),
        ("hmm", "", "en", 1, 1),
    ],
)
def test_error_rates(text, hypothesis, language, wer, cer):
    assert Scorer({"grey": "gray"}).error_rates(text, hypothesis, language) == pytest.approx((wer, cer))


def test_a_loop_is_long_and_repeats_often():
    assert ends_in_loop([9, 8] + [1] * 48) and ends_in_loop([9, *[*range(20)] * 4])
    assert not ends_in_loop([1, 2] * 10) and not ends_in_loop([*range(30)] * 3)


@pytest.mark.parametrize("text", [None, "", " \n"])
def test_missing_text_is_filled_in_and_marked(scripted, text):
    row = result(scripted, text)
    assert row["text"] == row["hypothesis"] == "Hello, world."
    assert (row["model_labelled"], row["wer"], row["cer"], row["avg_logprob"]) == (True, 0, 0, -0.25)


def test_a_transcript_stays_and_is_scored(scripted):
    row = result(scripted, "HELLO MOON")
    assert (row["text"], row["wer"], row["model_labelled"]) == ("HELLO MOON", 0.5, False)


@pytest.mark.parametrize(
    ("reason", "case"),
    [
        ("no_speech", {"no_speech_prob": 0.7}),
        ("no_speech", {"samples": tone()}),
        ("no_speech", {"samples": 0 * tone(0.1)}),
        ("no_speech", {"samples": np.random.default_rng(0).normal(0, 0.01, 480_000)}),
        ("runaway_text", {"is_finished": False}),
        ("runaway_text", {"samples": swell(0.05)}),
    ],
)
def test_invented_text_is_left_out(scripted, reason, case):
    dropped = result(scripted, **case)
    assert isinstance(dropped, Filtered) and dropped.reason == reason


@pytest.mark.parametrize("phrase", ["bye.", "Thank you."])
def test_a_stock_phrase_is_doubted_only_if_the_model_cannot_tell_silence(scripted, phrase, monkeypatch):
    dropped = result(scripted, says=phrase)
    assert dropped.reason == "no_speech" and repr(phrase) in dropped.detail
    monkeypatch.setattr(Ears, "in_silence", 0.9)
    assert result(scripted, says=phrase)["text"] == phrase


def test_invented_text_confirms_no_transcript(scripted):
    row = result(scripted, "Hello, world.", no_speech_prob=0.9)
    assert (row["hypothesis"], row["wer"]) == ("", 1)


@pytest.mark.parametrize(
    ("option", "listed", "asked", "stored"),
    [
        (None, "zh-CN", "zh", "zh-CN"),
        (None, None, None, "en"),
        (None, "und", None, "en"),
        ("Hindi", None, "hi", "hi"),
        ("auto", "tw", None, "tw"),
        ("none", None, "none", None),
    ],
)
def test_languages(tiny, option, listed, asked, stored):
    step = prepared(tiny, Scripted, transcribe_language=option)
    assert result(step, language=listed)["language"] == stored and step._recognizer.languages == [asked]


def test_a_language_may_be_a_class(tiny):
    step = prepared(tiny, Scripted, Features({**COLUMNS, "language": ClassLabel(names=["fr", "de"])}))
    assert result(step, language=0)["language"] == "fr"


def test_the_audio_is_handed_on_as_it_came(scripted, tmp_path):
    whole = Media.at(str(table(tmp_path, []) / "a.wav"), "a.wav")
    scripted.start()
    (row,) = scripted.process_batch([Record("a", {"audio": (cue := media.segment(whole, 0.2, end=0.9))})])
    assert row["audio"] is cue


def test_bad_rows_cost_only_themselves(tmp_path, out, tiny):
    rows = ["good,a.wav,hello world,en", "gone,gone.wav,hi,en", "long,long.wav,,en", "mute,mute.wav,hi,en"]
    rows += ["marks,a.wav,<|0.00|> hi,en", "twi,a.wav,hi,tw", "wrong,a.wav,good bye,en", "blank,a.wav,,"]
    source = table(tmp_path / "in", rows, long=swell(30.1), mute=0 * tone())
    options = {"transcribe_model": tiny, "transcribe_batch_size": 4, "where": "wer < 0.2"}
    shardsmith.build(source, out, processor=Scripted, **options, **IN_PROCESS)
    assert [(row["key"], row["model_labelled"]) for row in shardsmith.read(out)] == [
        ("good", False),
        ("blank", True),
    ]
    assert {reject["key"]: reject["reason"] for reject in rejects(out)} == {
        "gone": "missing_media",
        "long": "audio_too_long",
        "mute": "silent_audio",
        "marks": "time_marks",
        "twi": "unknown_language",
    }


@pytest.mark.parametrize(
    "chain", [["audio", Scripted], [Scripted, "audio"], [Scripted, "whisper"], [Scripted, "transformers"]]
)
def test_clips_without_text_or_language_go_through_a_chain(tmp_path, out, tiny, chain):
    source = write_files(tmp_path / "in", {"a.wav": sound_file(swell())})
    options = {} if "audio" in chain else {"model": tiny}
    shardsmith.build(source, out, processor=chain, transcribe_model=tiny, **options, **IN_PROCESS)
    (row,) = shardsmith.read(out)
    assert (row["text"], row["language"], row["model_labelled"]) == ("Hello, world.", "en", True)


def test_wrong_usage_names_the_remedy(tmp_path, out, tiny, monkeypatch):
    source = table(tmp_path / "in", ["a,a.wav,hi,en"])
    done = cli_in_process("build", source, out, "--processor", "transcribe", "--model", tiny, status=2)
    assert "did you mean --transcribe-model?" in " ".join(done.stderr.split())
    with pytest.raises(UsageError, match="Put it before whisper"):
        shardsmith.build(source, out, processor=["whisper", "transcribe"], model=tiny)
    with pytest.raises(UsageError, match='no language "tw"'):
        prepared(tiny, transcribe_language="tw")
    with pytest.raises(ShardsmithError, match=r"no config\.json of a Whisper model"):
        prepared(source)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ShardsmithError, match=r"shardsmith\[torch\]"):
        prepared(tiny)


@pytest.mark.parametrize(("gpus", "size"), [("", 1), ("0,1", 16)])
def test_batches_are_for_a_gpu(tiny, monkeypatch, gpus, size):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    assert prepared(tiny).batch_size == size


@pytest.fixture(scope="module")
def odd(tiny, tmp_path_factory):
    """A random model with 128 mels, in half precision and several files, whose generation config is wrong."""
    folder = tmp_path_factory.mktemp("odd")
    sizes = {
        "d_model": 12,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    heads = {"encoder_attention_heads": 1, "decoder_attention_heads": 1}
    config = transformers.WhisperConfig(
        num_mel_bins=128, max_target_positions=12, init_std=0.5, **sizes, **heads
    )
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).half().save_pretrained(folder, max_shard_size="1MB")
    shutil.copy(f"{tiny}/tokenizer.json", folder)
    wrong = {"do_sample": True, "max_new_tokens": -1, "forced_decoder_ids": [[5, 1]], "suppress_tokens": [-1]}
    (folder / "generation_config.json").write_text(json.dumps(wrong))
    return folder


def test_a_result_does_not_depend_on_the_rest_of_its_batch(odd):
    (step := prepared(odd, transcribe_batch_size=3)).start()
    clips, languages = [swell(n + 1, 300 + 900 * n) for n in range(3)], ["hi", None, "en"]
    together = step._recognizer.transcribe(clips, languages)
    assert len({heard.avg_logprob for heard in together}) == 3
    assert not any(heard.is_finished or "<|" in heard.text for heard in together)
    assert step._recognizer.transcribe(clips[::-1], languages[::-1]) == together[::-1]
    assert step._recognizer.transcribe(clips[1:2], languages[1:2]) == together[1:2]


def test_workers_give_the_same_bytes(tmp_path, odd):
    source = table(tmp_path / "in", [f"{n},a.wav,word {n}," for n in range(2)])
    for name, options in {"one": IN_PROCESS, "two": {"num_proc": 2}}.items():
        shardsmith.build(source, tmp_path / name, processor="transcribe", transcribe_model=odd, **options)
    assert published_bytes(tmp_path / "one") == published_bytes(tmp_path / "two")


def test_planning_imports_no_torch(tmp_path, out, odd):
    options = "processor='transcribe', transcribe_model=sys.argv[3], plan_only=True"
    code = f"import sys, shardsmith; shardsmith.build(*sys.argv[1:3], {options}); print(*sys.modules)"
    loaded = python(code, table(tmp_path / "in", ["a,a.wav,hi,en"]), out, odd).stdout.split()
    assert not {"torch", "transformers"} & set(loaded)


def test_the_weights_are_in_the_fingerprint_and_must_be_whole(odd, tmp_path):
    copy = shutil.copytree(odd, tmp_path / "copy")
    assert prepared(copy).fingerprint() == (before := prepared(odd).fingerprint())
    last = ModelFiles(str(copy)).weights()[-1]
    last.write_bytes(last.read_bytes()[:-2])
    step = prepared(copy)
    assert step.fingerprint() != before
    with pytest.raises(ShardsmithError, match="cannot be loaded"):
        step.start()
    last.unlink()
    with pytest.raises(ShardsmithError, match=f"lacks {last.name}"):
        prepared(copy)
    torch.save({"model.encoder.conv1.bias": torch.zeros(12)}, copy / "pytorch_model.bin")
    (copy / "model.safetensors.index.json").unlink()
    with pytest.raises(ShardsmithError, match="lacks the weights"):
        prepared(copy).start()


def test_an_english_only_model_gets_no_language_token(odd, tmp_path):
    copy = shutil.copytree(odd, tmp_path / "copy")
    shutil.copy(ModelFiles("openai/whisper-tiny.en").find("tokenizer.json"), copy)
    checkpoint = Checkpoint(str(copy))
    assert (checkpoint.languages, checkpoint.prompt("en")) == (["en"], [50362])
    with pytest.raises(UsageError, match='copy only transcribes English, not "hi"'):
        prepared(copy, transcribe_language="hi")


def test_large_v3s_vocabulary_has_cantonese_and_shifts_the_tokens_after_it(odd, tmp_path):
    copy = changed(odd, tmp_path / "copy", "config.json", vocab_size=51866)
    shutil.copy(ModelFiles("openai/whisper-large-v3-turbo").find("tokenizer.json"), copy)
    checkpoint = Checkpoint(str(copy))
    assert (len(checkpoint.languages), checkpoint.prompt("yue")) == (100, [50358, 50360, 50364])


@pytest.fixture(scope="module")
def listening(real_data, tiny):
    (step := prepared(tiny)).start()
    return step, Media.at(str(real_data / "longform-sonnet/sonnet001.mp3"), "sonnet001.mp3")


def test_a_shifted_cue_and_silence_are_caught(listening):
    step, sonnet = listening
    text = "That thereby beauty's rose might never die,"

    def heard(start, end, text):
        return step.process_batch(
            [Record("a", {"audio": media.segment(sonnet, start, end=end), "text": text})]
        )[0]

    true = heard(5.88, 9.24, text)
    assert (true["wer"], true["language"]) == (0, "en")
    assert heard(8.88, 12.24, text)["wer"] > 0.8
    assert heard(1, 2.5, None).reason == "no_speech"


def test_the_text_is_that_of_transformers(listening, tiny):
    step, sonnet = listening
    samples, _ = media.samples_of(media.segment(sonnet, 2.68, end=9.24), 16000)
    processor = transformers.WhisperProcessor.from_pretrained(tiny)
    inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
    tokens = transformers.WhisperForConditionalGeneration.from_pretrained(tiny).generate(
        **inputs, language="en"
    )
    (heard,) = step._recognizer.transcribe([samples], ["en"])
    assert heard.text == processor.decode(tokens[0], skip_special_tokens=True).strip()
