import json
from pathlib import Path

import pytest
from datasets import Value
from hypothesis import given
from hypothesis import strategies as st
from support.curation import build_lines, filtered
from support.images import plain, write_tree
from support.outputs import IN_PROCESS
from support.speech import write_list
from tokenizers import Tokenizer

import shardsmith
from shardsmith import UsageError
from shardsmith.building.curation.normalizing import Normalizer
from shardsmith.building.curation.settings import CurationSettings


def normalized(names, text, *models):
    normalizer = Normalizer(CurationSettings.normalize.convert(names), {"text": Value("string")}, models)
    return normalizer({"text": text}).get("text", text)


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        ("lower,punctuation", "किताबें, Don't STOP।", "किताबें don't stop"),
        ("punctuation", "‘Tis the dogs' bone—isn’t it?", "Tis the dogs bone isn't it"),
        (
            "punctuation",
            "well-known: 3.5, or 1,000 at 10:30. $5 + x_y",
            "well known 3.5 or 1,000 at 10:30 $5 + x y",
        ),
        ("punctuation", "مَرْحَبًا، كيف حالك؟", "مَرْحَبًا كيف حالك"),
        ("punctuation", "你好，世界。「是」", "你好世界是"),
        ("punctuation", "می\u200cخواهم col·legi.", "می\u200cخواهم col·legi"),
        ("punctuation", "50% of R&D, at -5 - or so", "50% of R&D at -5 or so"),
        ("lower", "İSTANBUL Straße ΟΔΟΣ", "istanbul straße οδος"),
        ("nfc", "e\u0301 ﬁ", "é ﬁ"),
        ("NFKC", "e\u0301 ﬁ１", "é fi1"),
        ("whitespace", " a\u00a0 b\n\tc ", "a b c"),
        ("brackets", "so [noise] we (uh (um)), went <unk> {x} (on", "so we, went (on"),
        (["punctuation", "brackets"], "yes [laughs].", "yes"),
    ],
)
def test_each_rule(names, text, expected):
    assert normalized(names, text) == expected


@given(st.text(), st.sets(st.sampled_from(["lower", "punctuation", "whitespace"]), min_size=1))
def test_normalising_twice_changes_nothing_more(text, names):
    once = normalized(list(names), text)
    assert normalized(list(names), once) == once


def test_whisper_english_is_that_of_transformers_with_the_models_spellings(tiny):
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    text = "Mr. O'Neil won't pay twenty-five dollars for the colour [cough]."
    theirs = EnglishTextNormalizer(json.loads(Path(tiny, "normalizer.json").read_bytes()))
    assert normalized("whisper-english", text, tiny) == theirs(text)
    assert "$25 for the color" in theirs(text)


def test_it_runs_before_tokenizing_and_filters_what_it_empties(tmp_path, out, tiny):
    source = write_list(tmp_path / "hi", "train.tsv", ["किताबें, Don't STOP।", "...", "Not THIS!"])
    options = {"normalize": "lower,punctuation", "where": "text != 'Not THIS!'"}
    shardsmith.build(source, out, model=tiny, **options, **IN_PROCESS)
    (row,) = shardsmith.read(out)
    assert (
        row["text"]
        == Tokenizer.from_file(f"{tiny}/tokenizer.json").decode(row["labels"])
        == "किताबें don't stop"
    )
    assert {key: one["reason"] for key, one in filtered(out).items()} == {
        "train_1": "empty_text",
        "train_2": "where",
    }


def test_whisper_english_refuses_another_language(tmp_path, out, tiny):
    with pytest.raises(UsageError, match="would damage the language hi"):
        shardsmith.build(
            write_list(tmp_path / "hi", "train.tsv", ["किताबें"]), out, model=tiny, normalize="whisper-english"
        )


def test_a_changed_rule_rebuilds(tmp_path, out):
    for names, text in (("lower", "a!"), ("punctuation", "A"), (None, "A!")):
        build_lines(tmp_path, out, [{"text": "A!"}], normalize=names)
        assert shardsmith.read(out)[0]["text"] == text


def test_a_conversation_keeps_its_tags(tmp_path, out):
    row = {"image": "a.jpg", "messages": [{"role": "user", "content": "<image>\nWhat's THIS (here)?"}]}
    row["messages"] += [
        {"role": "function_call", "content": '{"A": 1}'},
        {"role": "assistant", "content": "Red."},
    ]
    source = write_tree(tmp_path / "chat", {"a.jpg": plain(size=(32, 32)), "train.json": json.dumps([row])})
    shardsmith.build(source, out, normalize="brackets,lower,punctuation", **IN_PROCESS)
    assert [turn["content"] for turn in shardsmith.read(out)[0]["messages"]] == [
        "<image>\nwhat's this",
        '{"A": 1}',
        "red",
    ]


def test_a_wrong_name_or_a_corpus_without_text_is_a_usage_error(tmp_path, out):
    with pytest.raises(UsageError, match=r"there is no lowr\. Did you mean lower"):
        build_lines(tmp_path, out, [{}], normalize="lowr")
    with pytest.raises(UsageError, match="the corpus has only image"):
        shardsmith.build(write_tree(tmp_path / "photos", ["a.jpg"]), out, normalize="lower")
