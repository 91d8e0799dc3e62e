"""The files of well-known speech corpora, by builder. Each has three rows, of which the last is bad."""

import gzip
import io
import json
import tarfile

from shardsmith import Record
from shardsmith.api import find_corpus

from .speech import listed, sound_file, tone, write_files

DOWNLOADS = {}
# The ends of the names of the lists in them that no build needs.
EXTRAS = ("segments.txt", ".book.tsv", "ss-reported-audios-cy.tsv")


def download(make):
    DOWNLOADS[make.__name__] = make
    return make


def rows_of(builder, source, files=(), *, split=None, **options):
    """By split: a record as its key and text, and any other row as its key and reason."""
    write_files(source, dict(files))
    assert find_corpus(source)[0] == builder
    return {
        name: [(row.key, row.fields.get("text") if isinstance(row, Record) else row.reason) for row in rows]
        for name, rows in listed(builder, source, split, **options).items()
    }


def packed(files, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mtime = 10**9
            entry.size = len(content := sound_file() if content is None else content)
            tar.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def talk(**options):
    return sound_file(tone(3, pitch=333), **options)


@download
def aishell():
    lines = "BAC009S0002W0122 今天 下雨\nBAC009S0724W0121  明天 晴\nBAC009S0002W0123 没有\n"
    return {
        "data_aishell/transcript/aishell_transcript_v0.8.txt": lines,
        "data_aishell/wav/train/S0002/BAC009S0002W0122.wav": None,
        "data_aishell/wav/S0724.tar.gz": packed({"dev/S0724/BAC009S0724W0121.wav": None}),
    }


@download
def covost():
    return {
        "fr/covost_v2.fr_en.train.tsv": "path\tsentence\ttranslation\tclient_id\n"
        "a.wav\tIl pleut.\tIt rains.\tann\nb.wav\tIl neige.\tIt snows.\tbob\nc.wav\tNon.\tNo.\tbob\n",
        "fr/clips/a.wav": None,
        "fr/clips/b.wav": None,
    }


def fleurs_line(clip, text):
    return f"12\t{clip}.wav\t{text}\t{text.lower()}\t{' '.join(text.lower())} |\t8000\tFEMALE\n"


@download
def fleurs():
    return {
        "de_de/train.tsv": fleurs_line(101, "Es regnet"),
        "de_de/dev.tsv": fleurs_line(102, "Es schneit") + fleurs_line(103, "Nein"),
        "de_de/audio/train/101.wav": None,
        "de_de/audio/dev.tar.gz": packed({"dev/102.wav": None}),
    }


def giga_recording(name, subsets, *texts):
    subsets = [f"{{{subset}}}" for subset in subsets.split()]
    segments = [
        {"sid": f"{name}_S{n}", "speaker": "N/A", "begin_time": n, "end_time": n + 0.5, "text_tn": text}
        | {"subsets": subsets}
        for n, text in enumerate(texts)
    ]
    return {"title": "A", "aid": name, "path": f"audio/{name}.opus", "subsets": subsets, "segments": segments}


def giga_list(*recordings):
    return json.dumps({"dataset": "GigaSpeech", "version": "v1.0.0", "audios": recordings}, indent=1)


@download
def gigaspeech():
    recordings = giga_recording("POD1", "XL", "WELL <COMMA> YES"), giga_recording("YOU1", "DEV", "NO", "")
    opus = talk(format="OGG", subtype="OPUS")
    return {"GigaSpeech.json": giga_list(*recordings), "audio/POD1.opus": opus, "audio/YOU1.opus": opus}


def recording(name="talk.wav", channels=(0,), **more):
    source = {"type": "file", "channels": list(channels), "source": name}
    return {"id": "talk", "sources": [source], "sampling_rate": 16000, "duration": 3.0} | more


def supervision(name, start, duration, **more):
    times = {"start": start, "duration": duration, "channel": 0}
    return {"id": name, "recording_id": "talk", **times, "text": name, "language": "English"} | more


def cut(name, start, duration, *supervisions, **more):
    said = list(supervisions) or [supervision(name, 0, duration)]
    times = {"start": start, "duration": duration, "channel": 0}
    return {"id": name, **times, "supervisions": said, "recording": recording(), "type": "MonoCut"} | more


@download
def lhotse_cuts():
    cuts = json_lines(cut("one", 0, 1), cut("two", 1, 2), {"id": "mix", "tracks": [], "type": "MixedCut"})
    return {"data/fbank/talks_cuts_dev-clean.jsonl.gz": gzip.compress(cuts.encode()), "talk.wav": talk()}


@download
def libritts():
    chapter, stem = "LibriTTS/dev-clean/84/121", "84_121_000007_00000"
    lines = f'{stem}0\t"No. 5," he said.\t"Number five," he said.\n{stem}1\tGo.\tGo.\n{stem}2\tNo.\tNo.\n'
    clips = {f"{chapter}/{stem}{n}.wav": None for n in range(2)}
    return {f"{chapter}/84_121.trans.tsv": lines, f"{chapter}/84_121.book.tsv": lines, **clips}


@download
def mls():
    return {
        "mls_polish/train/transcripts.txt": "10_77_000000\tpada deszcz\n",
        "mls_polish/train/segments.txt": "10_77_000000\thttp://books.invalid/a.mp3\t1.5\t2.0\n",
        "mls_polish/train/audio/10/77/10_77_000000.flac": sound_file(format="FLAC"),
        "mls_polish/dev/transcripts.txt": "11_78_000000\tpada śnieg\n11_78_000001\tnie\n",
        "mls_polish/dev/audio/11/78/11_78_000000.flac": sound_file(format="FLAC"),
    }


def nemo_row(name, text, shard=0, **more):
    return {"audio_filepath": name, "duration": 1, "text": text, "lang": "en", "shard_id": shard} | more


@download
def nemo_tarred():
    rows = (
        nemo_row("a.wav", "one", offset=0),
        nemo_row("a-sub1.wav", "two", offset=1.5),
        nemo_row("b.wav", "no"),
    )
    return {"audio_0.tar": packed({"a.wav": talk()}, "w"), "tarred_audio_manifest.json": json_lines(*rows)}


@download
def spontaneous_speech():
    return {
        "ss-corpus-cy.tsv": "client_id\taudio_file\tduration_ms\tprompt\ttranscription\tlanguage\tsplit\n"
        "ann\ta.wav\t500\tPam?\tie\tWelsh\ttrain\nbob\tb.wav\t500\tPam?\tna [noise]\tWelsh\tdev\n"
        "bob\tc.wav\t500\tPam?\tna\tWelsh\tdev\n",
        "ss-reported-audios-cy.tsv": "client_id\taudio_file\treason\nann\tz.wav\tother\n",
        "audios/a.wav": None,
        "audios/b.wav": None,
    }


@download
def stm():
    return {
        "TEDLIUM_release2/train/stm/Dev_2009.stm": "Dev_2009 1 ann 0.5 1.5 <o,f0,female> it 's raining\n",
        "TEDLIUM_release2/train/sph/Dev_2009.sph": talk(format="NIST"),
        "TEDLIUM_release2/test/stm/Bob.stm": "Bob 1 bob 0 1 <o,f0,male> yes\nBob 1 bob 2 1 <o,f0,male> no\n",
        "TEDLIUM_release2/test/sph/Bob.sph": talk(format="NIST"),
    }


@download
def vctk():
    names = "p225/p225_001", "p226/p226_001", "p362/p362_001"
    clips = [f"{name}_mic{mic}.flac" for name in (*names[:2], "p315/p315_001") for mic in (1, 2)]
    texts = {f"txt/{name}.txt": f"Text of {name[:4]}.\n" for name in names}
    return texts | {f"wav48_silence_trimmed/{clip}": sound_file(format="FLAC") for clip in clips}
