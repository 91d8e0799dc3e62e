"""What is read from a transcript."""

import gzip
import json
import random

import pytest
from support.downloads import talk
from support.outputs import IN_PROCESS, rejects
from support.speech import listed, write_files
from support.subtitles import rolled, srt, vtt

import shardsmith
from shardsmith import Record
from shardsmith.limits import Limits, using_limits

CUES = (0.5, 1.25, "One."), (1.5, 2, "1999"), (3601, 3602.5, "Three\nlines\nlong.")
EXPECTED = [(start, end, " ".join(text.split())) for start, end, text in CUES]


@pytest.fixture
def read(tmp_path):
    def rows(content, suffix="srt", **options):
        write_files(tmp_path, {"talk.wav": b"x", f"talk.{suffix}": content})
        return listed("subtitles", tmp_path / f"talk.{suffix}", **options)["train"]

    return rows


def outline(rows):
    """A record's times and text. For any other row, the times that windows avoid, and its reason."""
    pairs = [
        (r.fields["audio"], r.fields["text"]) if isinstance(r, Record) else (r.audio, r.reason) for r in rows
    ]
    return [(getattr(audio, "start", None), getattr(audio, "end", None), what) for audio, what in pairs]


def texts(rows):
    return [row.fields["text"] for row in rows if isinstance(row, Record)]


def in_turn(*lines):
    return [(at, at + 1, line) for at, line in enumerate(lines)]


PLAIN = srt(*CUES)
FORMS = {
    "plain": PLAIN,
    "WebVTT": vtt(*CUES),
    "UTF-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "line ends converted twice": PLAIN.replace("\n", "\r\r\n"),
    "no blank lines": PLAIN.replace("\n\n", "\n"),
    "no numbers": vtt(*CUES).removeprefix("WEBVTT\n"),
    "blank line in a cue": PLAIN.replace("One.", "\nOne."),
    "title": f"My talk\n\n{PLAIN}",
    "short fractions": PLAIN.replace(",500", ",5").replace(",000", ""),
    "colons": PLAIN.replace(",", ":"),
    "odd arrows": PLAIN.replace(" --> ", "->", 1).replace("-->", "—>"),
    "positions": PLAIN.replace("1,250", "1,250  X1:10 X2:20"),
    "names and notes": vtt(*CUES).replace("\n\n0", "\n\nNOTE so\nfar\n\nscene one\n0") + "\nNOTE end",
    "gzip": gzip.compress(PLAIN.encode()),
    "reversed": srt(*reversed(CUES)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cues(read, form):
    assert outline(read(FORMS[form])) == EXPECTED


OTHERS = [
    ("json", {"text": "All", "segments": [{"start": a, "end": b, "text": f" {c}"} for a, b, c in EXPECTED]}),
    ("json", {"text": "All", "chunks": [{"timestamp": [a, b], "text": c} for a, b, c in EXPECTED]}),
    (
        "json",
        {"transcription": [{"offsets": {"from": a * 1e3, "to": b * 1e3}, "text": c} for a, b, c in CUES]},
    ),
    ("json", [{"start": a, "end": b, "text": c} for a, b, c in EXPECTED]),
    ("stm", "".join(f"any 1 ann {a} {b} <o> {c}\n" for a, b, c in EXPECTED)),
    ("txt", PLAIN),
    ("txt", "".join(f"{a:.6f}\t{b:.6f}\t{c}\n" for a, b, c in EXPECTED)),
    (
        "txt",
        "[00:00.5 --> 00:01.25] One.\n[00:01.5 --> 00:02.0] 1999\n[1:00:01 --> 1:00:02.5] Three lines long.",
    ),
]


@pytest.mark.parametrize(("suffix", "content"), OTHERS)
def test_other_formats(read, suffix, content):
    assert outline(read(json.dumps(content) if suffix == "json" else content, suffix)) == EXPECTED


def test_a_text_without_times_is_the_whole_clip_as_typed(read):
    for suffix, content, text in [
        ("txt", "NOTE: it is [very]\r\ncold\n", "NOTE: it is [very] cold"),
        ("txt", "0 46797 She had your dark suit.", "She had your dark suit."),
        ("json", '{"text": " Hi."}', "Hi."),
    ]:
        (row,) = read(content, suffix)
        assert (row.key, row.fields["audio"].name, row.fields["text"]) == ("talk", "talk.wav", text)


def test_json_gives_languages_speakers_and_an_open_end(read):
    chunks = [
        {"timestamp": [0, 1], "text": "A", "speaker": "SPEAKER_00"},
        7,
        {"timestamp": [2, None], "text": "B"},
    ]
    rows = read(json.dumps({"language": "french", "chunks": chunks}), "json")
    assert outline(rows) == [(0, 1, "A"), (1, 2, "malformed_row"), (2, None, "B")]
    assert (rows[0].fields["language"], rows[0].speaker) == ("fr", "talk/SPEAKER_00")


@pytest.mark.parametrize(
    ("shown", "text", "speaker"),
    [
        ('{\\an8}<i>Tom</i> &amp; <font color="red">Jerry</font>', "Tom & Jerry", ""),
        ("2 < 3 and 5 > 4, this&nothing &lt;b&gt;", "2 < 3 and 5 > 4, this&nothing <b>", ""),
        ("\u202bone<br>two&nbsp;three\u202c", "one two three", ""),
        ("<ruby>今<rt>いま</rt></ruby>は\n雨", "今は雨", ""),
        ("<v.loud Ann Lee>Hi</v>", "Hi", "Ann Lee"),
        ("<v Ann>Hi\n<v Bob>Ho", "Hi Ho", ""),
        ("&gt;&gt; ANN: Hi", "Hi", "ANN"),
        ("MAN (on radio):\nOver.", "Over.", "talk/MAN"),
        ("[SPEAKER_01]: Hi", "Hi", "talk/SPEAKER_01"),
        ("- Hi.\n- BOB: Ho.", "Hi. Ho.", ""),
        ("-Hi. -Ho - or not.", "Hi. Ho - or not.", ""),
        ("-5 degrees at 10:30 --> cold", "-5 degrees at 10:30 --> cold", ""),
        ("Remember: be kind", "Remember: be kind", ""),
        ("DNA: the code of life.", "DNA: the code of life.", ""),
        ("My brother\n(a doctor) said so.", "My brother (a doctor) said so.", ""),
        ("I said\n(laughs)", "I said", ""),
        ("THE ANSWER: NO", "THE ANSWER: NO", ""),
        ("[door\nslams] Well [sighs], no. (laughs)", "Well, no.", ""),
        ("- (gasps) What?\n- ♪♪", "What?", ""),
        ("It is (as the UN (UN) says) late", "It is (as the UN (UN) says) late", ""),
    ],
)
def test_only_what_is_said_is_kept(read, shown, text, speaker):
    (row,) = read(srt((0, 1, shown)))
    assert (row.fields["text"], row.speaker) == (text, speaker)


def test_a_name_in_mixed_case_is_a_speaker_if_it_recurs(read):
    rows = read(vtt(*in_turn("Ann Lee: A", "Warning: B", "Ann Lee: C", "D", "E", "Ann Lee: F")), "vtt")
    assert texts(rows) == ["A", "Warning: B", "C", "D", "E", "F"] and rows[0].speaker == "Ann Lee"


def test_windows_avoid_only_the_dropped_cues_in_which_somebody_may_speak(read):
    lines = "[Music]", "♪", "♪ Let it be ♪", "I [inaudible] it", "so [&nbsp;__&nbsp;] good", ""
    assert outline(read(srt(*in_turn(*lines)))) == [
        (None, None, "no_speech"),
        (None, None, "no_speech"),
        (2, 3, "song"),
        (3, 4, "unclear_speech"),
        (4, 5, "unclear_speech"),
        (5, 6, "empty_cue"),
    ]
    assert texts(read(srt(*in_turn(*lines[:4])), keep_tags=True)) == list(lines[:4])


def test_lines_that_stay_on_screen_end_as_the_next_is_spoken(read):
    rows = read(srt(*((2 * at, 2 * at + 4, text) for at, text in enumerate("ABCDEF"))))
    assert [row[:2] for row in outline(rows)] == [(0, 2), (2, 4), (4, 6), (6, 8), (8, 10), (10, 14)]


def test_odd_times(read):
    cues = (1, 3, "A"), (1, 3, "A"), (1, 2, "B"), (2, 4, "C"), (5, 5, "D"), (6, 7, "E"), (9, 8, "F")
    rows = read(srt(*cues))
    assert outline(rows) == [
        (1, 3, "A"),
        (None, None, "duplicate_cue"),
        (1, 2, "B"),
        (2, 4, "C"),
        (4, 6, "bad_segment"),
        (6, 7, "E"),
        (7, None, "bad_segment"),
    ]
    assert [row.key for row in rows[:3]] == ["talk_00001000", "talk_00001000_2", "talk_00001000_3"]


@pytest.mark.parametrize("write", [srt, vtt])
def test_a_damaged_cue_is_named_and_costs_only_itself(read, write):
    chance, cues = random.Random(0), [(2 * at, 2 * at + 1, f"Line {at}") for at in range(6)]
    lines = write(*cues).split("\n")
    timings = [at for at, line in enumerate(lines) if "-->" in line]
    for _ in range(150):
        number = chance.randrange(1, 5)
        line, cut = lines[at := timings[number]], chance.randrange(29)
        damaged = chance.choice([line[:cut] + "x" + line[cut + 1 :], line[: cut // 2 + 1], None])
        rows = read("\n".join([*lines[:at], *filter(None, [damaged]), *lines[at + 1 :]]))
        lost = (2 * number - 1, 2 * number + 2, "malformed_row")
        assert outline(rows) == [*cues[:number], lost, *cues[number + 1 :]], damaged
        assert int(rows[number].source.rpartition(" line ")[2]) in (at, at + 1)


@pytest.mark.parametrize(("write", "word_times"), [(vtt, True), (srt, False)])
def test_rolling_captions_give_each_line_once_even_if_it_is_said_twice(read, write, word_times):
    chance = random.Random(0)
    for _ in range(40):
        lines = chance.choices(["no", "no no", "42", "what is it"], k=chance.randrange(1, 8))
        rows = read(write(*rolled(lines, word_times=word_times)))
        assert texts(rows) == lines and outline(rows)[1::2] == [(None, None, "rolling_repeat")] * len(lines)


def test_roll_up_captions_and_true_repetitions(read):
    assert texts(read(srt(*in_turn("A", "A\nB", "A\nB\nC", "B\nC\nD", "C\nD\nD")))) == list("ABCDD")
    said = "No.", "No.", "No.\nNever.", "Go.\nGo.", "Go.\nGo."
    assert texts(read(srt(*in_turn(*said)))) == [text.replace("\n", " ") for text in said]


@pytest.mark.parametrize(
    ("suffix", "content", "detail"),
    [
        ("srt", srt((0, 1, "café")).encode("cp1252"), "line 3 is not UTF-8 text. Pass --encoding"),
        ("srt", "<html>Not found</html>", "holds no cue"),
        ("vtt", "", "holds no cue"),
        ("json", '{"text": "Cut', "not valid JSON"),
    ],
)
def test_a_useless_file_is_one_reject(read, suffix, content, detail):
    (reject,) = read(content, suffix)
    assert reject.reason == "unreadable_transcript" and detail in reject.detail


def test_limits_and_long_lines(read):
    (limits := Limits()).max_record_bytes = 1000
    with using_limits(limits):
        assert [row.reason for row in read(PLAIN * 20)] == ["record_too_large"]
    # A pattern that backtracks would take minutes.
    for piece in ["<a", "[", "(", "{\\", "<v ", "1:", "a", "- ", "<rt>", "【", "♪ a", "*", "a\n"]:
        assert len(read(srt((0, 1, piece * 30_000)))) == 1


def test_the_processor_rejects_what_lies_past_the_end(tmp_path, out):
    files = {"talk.wav": talk(), "talk.srt": srt((0, 1, "A"), (1, 2.5, "B"), (10, 11, "C"))}
    shardsmith.build(write_files(tmp_path / "in", files), out, processor="audio", **IN_PROCESS)
    assert [(row["text"], row["duration"]) for row in shardsmith.read(out)] == [("A", 1), ("B", 1.5)]
    assert [(one["reason"], one["source"]) for one in rejects(out)] == [
        ("bad_segment", "in/talk.srt line 10")
    ]


def test_real_files(read, real_data):
    sonnet = real_data / "longform-sonnet"
    first, second = (outline(listed("subtitles", one)["train"]) for one in (sonnet, sonnet / "sonnet001.srt"))
    assert first == second and len(first) == 15
    assert first[:2] == [(0, 2.68, "1"), (2.68, 5.88, "From fairest creatures we desire increase,")]
    found = {}
    for path in (real_data / "subtitles-vtt").iterdir():
        rows = read(content := path.read_bytes(), "vtt")
        assert len(rows) == content.count(b"-->")
        found[path.stem] = texts(rows)
    assert found["youtube_dl"] == ["yeah", "what", "this will happen is I'm telling"]
    assert found["comments"][1:] == ["Har en kopp te. Det smakar som te.", "Ta en kopp"]
    assert found["cue_tags"][1:] == ["Like a big-a pizza pie", "That's amore"]
    assert found["styles"] == ["Hello world."]
    assert found["using_identifiers"] == [f"Caption text #{number}" for number in range(1, 7)]
