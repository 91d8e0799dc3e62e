"""What is not ours in a card stays byte for byte."""

import os
import random

import pytest
import yaml
from support import notes
from support.mixes import numbered_tars
from support.outputs import files_in

from shardsmith import Mix, ShardsmithError
from shardsmith.dataset.card import unfinished_card
from shardsmith.dataset.card_text import CardText, read_card
from shardsmith.dataset.yaml_edits import edited
from shardsmith.hub.repo_card import merged_card, parse_repo_card

ROUNDS = int(os.environ.get("SHARDSMITH_CARD_ROUNDS", 40))
LOCAL = """\
configs:
- config_name: default
  description: new
  data_files:
  - split: train
    path: data/*
dataset_info:
  features:
  - name: n
    dtype: int32
"""
SECTION = "<!-- shardsmith:start -->\nours\n<!-- shardsmith:end -->\n"
KEYS = [
    "language:\n- no  # Norwegian\n-   'on'\n",
    "version: 1.10\n",
    "# a comment\n\n'pretty_name' :   \"Café # 🙂\"\n",
    "base: &base {a: 010, b: ~}\nderived:\n    <<: *base\n",
    "notes: |+\n  configs:\n  # no comment\n\n",
    "folded: >-\n  one\n  two\n",
    "released: 2020-01-02\nempty:\n",
    "tags: [a,\n  b]   \n",
    "? no\n: .nan\n",
]
OTHERS = [
    "- config_name: 'no'   # Norwegian\n  data_files: [ 1.10/* ]\n",
    "# theirs\n- {config_name: flow, default: yes}\n",
    "-\n    config_name: text\n    description: |\n      - config_name: ours\n",
]
OLD_ENTRIES = [
    "",
    "- config_name: ours\n  description: old  # KEPT\n  data_files: old/*\n",
    "- stale: 1\n  # KEPT\n  config_name: ours\n  data_files:\n    - {split: test, path: a}\n    - path: b\n",
    "- {config_name: ours, data_files: [a, # KEPT\n    b], stale: }\n",
    "- config_name: ours\n  features:\n  - name: a\n    list: [x]  # KEPT\n  description: >\n    old\n",
]


def merged(remote, local=LOCAL, config="ours"):
    ours = CardText.parse(f"---\n{local}---\n{SECTION}")
    return merged_card(ours, parse_repo_card(remote.encode(), []), config, "v", "a/b").render()


def random_card(rng):
    """The card, and the pieces of it that are not ours, in order."""
    blocks = [[(key, True)] for key in rng.sample(KEYS, rng.randrange(4))]
    for key in rng.sample(["configs", "dataset_info"], rng.randrange(3)):
        entries = [(other, True) for other in rng.sample(OTHERS, rng.randrange(3))]
        entries.insert(rng.randint(0, len(entries)), (rng.choice(OLD_ENTRIES), False))
        indent = " " * rng.choice([0, 2, 4])
        indented = [
            ("".join(indent + line for line in text.splitlines(True)), kept) for text, kept in entries
        ]
        head = (
            (f"{key}:  # of {key}\n", True) if any(text for text, _ in entries) else (f"{key}: []\n", False)
        )
        blocks.insert(rng.randint(0, len(blocks)), [head, *indented])
    pieces = [
        (rng.choice(["", "\ufeff", "\n"]) + "---\n", True),
        *(piece for block in blocks for piece in block),
    ]
    pieces += [
        (rng.choice(["", "# the end\n"]), True),
        (rng.choice(["---\n", "--- \n"]) + "Prose.  \n", True),
    ]
    newline = rng.choice(["\n", "\r\n"])
    pieces = [(text.replace("\n", newline), kept) for text, kept in pieces]
    return "".join(text for text, _ in pieces), [text for text, kept in pieces if kept]


def test_a_push_changes_only_our_entries_of_any_card():
    for seed in range(ROUNDS):
        card, kept = random_card(random.Random(seed))
        result, at = merged(card), 0
        for piece in kept:
            at = result.index(piece, at) + len(piece)
        assert result.count("# KEPT") == card.count("# KEPT"), seed
        assert "\r" not in card or result.count("\n") == result.count("\r\n"), seed
        parsed = CardText.parse(result)
        assert parsed.entry("configs", "ours")["data_files"] == [{"split": "train", "path": "v/data/*"}], seed
        assert merged(result) == result, seed


def random_value(rng, depth=0):
    kind = rng.random() * 0.6 if depth == 3 else rng.random()
    if kind < 0.6:
        return rng.choice([2, None, "no", "a: b", "x\ny", "#"])
    if kind < 0.8:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return {key: random_value(rng, depth + 1) for key in "abc" if rng.random() < 0.6}


def test_any_value_becomes_any_other_and_our_own_text_as_if_written_anew():
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        old, new = ({key: random_value(rng) for key in "abc"} for _ in range(2))
        assert edited(edited("", old, "\n"), new, "\n") == edited("", new, "\n"), seed
        text = yaml.dump(old, default_flow_style=rng.choice([True, False, None]), indent=rng.choice([2, 4]))
        assert yaml.safe_load(edited(text, new, "\n")) == new, seed


@pytest.mark.parametrize(
    ("lone", "listed"),
    [
        (
            "\n  config_name: a  # mine\n  v: 1.10\n",
            "\n- config_name: a  # mine\n  v: 1.10\n- config_name: ours",
        ),
        ("\n    v: 1.10\n", "\n  - config_name: default\n    v: 1.10\n  - config_name: ours"),
        ("\n v: 1.10\n", "\n-\n config_name: default\n v: 1.10\n- config_name: ours"),
        (" {v: 1.10}\n", " [{config_name: default, v: 1.10}, {config_name: ours"),
    ],
)
def test_a_lone_config_becomes_the_first_of_a_list(lone, listed):
    assert f"dataset_info:{listed}" in merged(f"---\ndataset_info:{lone}---\n")


def test_a_config_that_shared_our_features_keeps_the_old_ones():
    ours = "- config_name: ours\n  features: &shared\n  - {name: no, dtype: 1.10}\n"
    result = merged(f"---\ndataset_info:\n{ours}- config_name: b\n  features: *shared  # same\n---\n")
    assert "- config_name: b\n  features: [{name: no, dtype: 1.10}]  # same\n" in result


def test_the_mark_of_the_default_config_stays_as_it_is_written():
    card = f"---\nconfigs:\n- default: yes  # mine\n  config_name: default\n---\n{SECTION}"
    assert "- default: yes  # mine\n" in merged(card, config="default")
    assert "- default: yes  # mine\n" in unfinished_card(card)


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("", "a: &x [no]\n# why\nb: *x\nc: 1.10\n"),
        ("a: 1\n", "a: 1\nb: [no]\nc: 1.10\n"),
        ("z: &x 1\n", "z: &x 1\na: [no]\n"),
        ("  a: 1\n", "  a: 1\n  b: [no]\n  c: 1.10\n"),
        ("{a: 1}\n", "{a: 1, b: [no], c: 1.10, configs: ["),
    ],
)
def test_keys_come_from_the_local_card_as_they_are_spelled(remote, expected):
    result = merged(f"---\n{remote}---\n", f"a: &x [no]\n# why\nb: *x\nc: 1.10\n{LOCAL}")
    assert result.startswith(f"---\n{expected}")
    assert CardText.parse(result).header["b"] == [False]


def test_a_card_that_we_never_wrote_loses_its_configs_in_a_first_build():
    card = unfinished_card("---\nv: 1.10\nconfigs:\n- config_name: a\ndataset_info:\n- config_name: a\n---\n")
    assert "v: 1.10\n" in card and "config_name: a" not in card


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_local_card_in_another_encoding_can_be_looked_at_but_is_not_edited(tmp_path, encoding):
    (card := tmp_path / "README.md").write_text("---\npretty_name: Café\n---\n", encoding)
    CardText.parse(read_card(card))
    with pytest.raises(ShardsmithError, match="not UTF-8"):
        unfinished_card(read_card(card))


def test_a_bad_card_stops_a_rebuild_before_its_first_shard(source, out):
    notes.build(source, out, limit=2)
    (out / "README.md").write_text("Café", "cp1252")
    before = files_in(out)
    with pytest.raises(ShardsmithError, match="not UTF-8"):
        notes.build(source, out)
    assert files_in(out) == before


def test_a_bad_card_beside_other_peoples_tars_is_left_alone(tmp_path):
    (numbered_tars(tmp_path, 3) / "README.md").write_text("---\n[\n---\n")
    assert len(list(Mix([tmp_path], 3))) == 3


def test_a_header_that_no_edit_can_fix_is_refused():
    with pytest.raises(ShardsmithError, match="cannot be edited"):
        merged("---\nconfigs: [config_name: ours]\n---\n")
