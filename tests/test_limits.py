"""Past a limit, one row is rejected by name, without the memory that it asks for."""

import gzip
import json
import struct
import sys
import zlib

import pytest
from datasets import Features, Value
from support.conversations import chat, save_rows
from support.images import plain, tar_of, write_tree
from support.outputs import python, rejects
from support.rows import chain_of
from support.speech import sound_file, tone
from support.video import write_video

import shardsmith
from shardsmith import Processor, Record, UsageError
from shardsmith.building.steps import MAX_BATCH_BYTES
from shardsmith.limits import Limits
from shardsmith.options import assign, declared, flag

MB = 10**6
# Workers inherit the cap. Each bomb below would take at least 400 MB.
CAPPED_BUILDS = """
import json, os, re, resource, sys
os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system", OPENBLAS_NUM_THREADS="1")
import shardsmith.api, shardsmith.processors.qwen_vl
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 300 * 10**6,) * 2)
for source, out, options in json.loads(sys.argv[1]):
    shardsmith.build(source, out, num_proc=1, **options)
"""


def blank_png(side):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">II5B", side, side, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(side * (side // 8 + 1)), 1))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def sparse(path, start, size):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(len(start) + size)


def long_wav(path, seconds, rate=8000):
    size = seconds * rate
    fields = (b"RIFF", 36 + size, b"WAVEfmt ", 16, 1, 1, rate, rate, 1, 8, b"data", size)
    sparse(path, struct.pack("<4sI8sIHHIIHH4sI", *fields), size)


def gzipped_run(megabytes):
    return gzip.compress(b"a" * MB) * megabytes


def reasons(out):
    """Also holds that each reject names its row and a limit's flag."""
    found = rejects(out)
    assert all(row["source"] and row["detail"].split()[-1] in map(flag, declared(Limits)) for row in found)
    return [row["reason"] for row in found]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_bombs_cost_only_their_rows_under_a_memory_cap(tmp_path):
    write_tree(tmp_path, {"fine.jpg": plain(), "wide.png": blank_png(24_000)})
    sparse(tmp_path / "heavy.jpg", plain(), 3000 * MB)
    long_wav(tmp_path / "long.wav", 5 * 3600)
    write_video(tmp_path / "long.mkv", milliseconds=[0, 40, 13 * 3600 * 1000])
    fine = chat(image="fine.jpg")
    media = [chat(image="wide.png"), chat(image="heavy.jpg"), chat(audio="long.wav"), chat(video="long.mkv")]
    deep = json.dumps(chat(more=None)).replace("null", "[" * MB + "]" * MB)
    save_rows(tmp_path / "media.jsonl", [fine, *media, deep, fine])

    def around(row, template):
        before, after = (gzip.compress(part.encode()) for part in template.split("HERE"))
        return before + row + after

    row, rows = gzipped_run(400), [fine, chat("HERE"), fine]
    samples = {"a.txt.gz": gzip.compress(b"a"), "b.txt.gz": gzipped_run(600), "c.txt.gz": gzipped_run(17)}
    files = {
        "array.json.gz": around(row, json.dumps(rows)),
        "en/train.tsv": around(row, "client_id\tpath\tsentence\n1\ta.wav\tA\n2\ta.wav\tHERE\n3\ta.wav\tB\n"),
        "en/clips/a.wav": sound_file(),
        "tars/0.tar": tar_of(samples),
    }
    write_tree(tmp_path, files)
    builds = {
        "media.jsonl": {},
        "array.json.gz": {"max_record_bytes": "50MB"},
        "en": {"max_record_bytes": "50MB", "processor": "none"},
        "tars": {"max_unpacked_bytes": "500MB"},
    }
    jobs = [
        [str(tmp_path / name), str(tmp_path / f"{name}.out"), options] for name, options in builds.items()
    ]
    python(CAPPED_BUILDS, json.dumps(jobs))

    assert [len(shardsmith.read(out)) for _, out, _ in jobs] == [2] * len(jobs)
    assert shardsmith.read(tmp_path / "tars.out")[1]["text"] == "a" * 17 * MB
    assert [reasons(tmp_path / f"{name}.out") for name in builds] == [
        ["image_too_large", "record_too_large", "audio_too_long", "video_too_long", "json_too_deep"],
        ["record_too_large"],
        ["record_too_large"],
        ["unpacked_too_large"],
    ]


@pytest.mark.parametrize(
    ("fields", "limit", "enough", "reason"),
    [
        ({"image": "a.png"}, "max_image_pixels", 9 * 7, "image_too_large"),
        ({"video": "a.mp4"}, "max_image_pixels", 96 * 64, "image_too_large"),
        ({"video": "a.mp4"}, "max_video_seconds", 3, "video_too_long"),
        ({"audio": "a.wav"}, "max_audio_seconds", 3, "audio_too_long"),
        ({"more": [[[[1]]]]}, "max_json_depth", 5, "json_too_deep"),
    ],
)
def test_a_flag_admits_exactly_its_value(tmp_path, out, fields, limit, enough, reason):
    write_tree(tmp_path, {"a.png": plain(size=(9, 7), kind="PNG"), "a.wav": sound_file(tone(3))})
    write_video(tmp_path / "a.mp4", 6, rate=2)
    source = save_rows(tmp_path / "a.jsonl", [chat(), chat(**fields)])
    for value, rejected in ((enough - 1, [reason]), (enough, [])):
        shardsmith.build(source, out, num_proc=1, **{limit: value})
        assert (reasons(out), len(shardsmith.read(out))) == (rejected, 2 - len(rejected))


def test_small_files_that_are_too_large_together_are_rejected(tmp_path, out):
    write_tree(tmp_path, {"a.bmp": plain(size=(100, 100), kind="BMP")})
    source = save_rows(tmp_path / "a.jsonl", [chat(images=["a.bmp"] * count) for count in (3, 4)])
    for processor in ("qwen_vl", "none"):
        shardsmith.build(source, out, num_proc=1, processor=processor, max_record_bytes="100kB")
        assert (reasons(out), len(shardsmith.read(out))) == (["record_too_large"], 1)


def test_a_list_that_unpacks_like_no_real_text_stops_the_build(tmp_path, out):
    rows = gzip.compress(f"{json.dumps(chat())}\n".encode())
    write_tree(tmp_path, {"a.jsonl.gz": rows + gzipped_run(20)})
    with pytest.raises(shardsmith.ShardsmithError, match=r"a\.jsonl\.gz unpacks .* --max-unpacked-bytes"):
        shardsmith.build(tmp_path / "a.jsonl.gz", out, max_unpacked_bytes="5MB")


class Zeros(Processor):
    def process(self, record):
        # Pages of zeros that nobody touches take no memory.
        return {"blobs": [{"bytes": bytes(size)} for size in record.fields["sizes"]]}


def test_no_batch_passes_arrows_offsets_whatever_the_rows_and_the_flag():
    with pytest.raises(UsageError, match="at most 2GB"):
        assign(Limits(), {"max_record_bytes": "2GiB"})
    processor = Zeros()
    processor.limits = Limits()
    assign(processor.limits, {"max_record_bytes": "2GB"})
    almost_full, largest = [MAX_BATCH_BYTES - 100], [1000 * MB, 1000 * MB - 100]
    rows = [almost_full, largest, [1100 * MB] * 2, *[[900 * MB]] * 3]
    chain = chain_of(processor, Features(blobs=[{"bytes": Value("binary")}]))

    def outcome(batch):
        size = sum(len(blob["bytes"]) for sample in batch.samples for blob in sample["blobs"])
        return len(batch.samples), [dropped.reason for dropped in batch.dropped], size < 2**31

    batches = chain.batches(Record("", {"sizes": sizes}) for sizes in rows)
    assert list(map(outcome, batches)) == [
        (2, [], True),
        (1, ["record_too_large"], True),
        *[(1, [], True)] * 2,
    ]
