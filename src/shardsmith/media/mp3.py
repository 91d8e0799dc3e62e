"""Walks an MP3's frame headers, to tell a cut file, to find a sample and to decode many frames in a call."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import BinaryIO, NamedTuple, cast

import av

_SAMPLE_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
# Every layer III decoder is this many samples late. An encoder's own delay comes on top.
_DECODER_DELAY = 529
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
# One header turns up by chance in cover art. This many in a row do not.
_MIN_FRAMES_IN_A_ROW = 4
# Few enough that FFmpeg reuses their buffers while those are still in the CPU's cache.
_FRAMES_IN_A_PACKET = 12
_BYTES_AT_ONCE, _LONGEST_FRAME = 1 << 16, 1441
# How far before its own frame a frame's data may start.
_RESERVOIR_BYTES = 511


class Run(NamedTuple):
    """Unbroken frames of one kind. Files that were joined end to end have several runs."""

    offsets: "array[int]"
    """Where each packet of frames starts, and the last one ends."""
    frames: int
    rate: int
    samples_per_frame: int
    header_bytes: int
    """The most that a frame holds besides its data."""
    is_cut: bool
    """It has fewer frames than its Xing, Info or VBRI header declares."""
    sound: range
    """The decoded samples that are not the encoder's lead-in or padding."""


def scan_mp3(file: BinaryIO, *, after_junk: bool = False) -> Iterator[Run]:
    """The file's runs: none unless it starts with layer III frames. A hole in them raises ValueError."""
    position, has_runs = after_tags(file), False
    if after_junk:
        position = _next_run(file, position) or position
    while run := _run_at(file, position):
        yield run
        position, has_runs = after_tags(file, run.offsets[-1]), True
    # What is left may be a tag of another kind, or a part of a last frame.
    if has_runs and (more := _next_run(file, position)):
        raise ValueError(f"bytes {position} to {more} are damaged")


def decode_run(file: BinaryIO, run: Run, wanted: range | None = None) -> tuple[int, Iterator[av.AudioFrame]]:
    """All the frames, or enough for the `wanted` samples to be as in those; and the first one's sample."""
    per_packet, first, stop = _FRAMES_IN_A_PACKET * run.samples_per_frame, 0, len(run.offsets) - 1
    if wanted:
        # A frame overlaps the two before it, and the data of those starts earlier still.
        overlapped = max(0, wanted.start - 2 * run.samples_per_frame) // per_packet

        def data_before(packet: int) -> int:
            return run.offsets[packet] - packet * _FRAMES_IN_A_PACKET * run.header_bytes

        needed = data_before(overlapped) - _RESERVOIR_BYTES
        first = max(0, bisect_right(range(overlapped), needed, key=data_before) - 1)
        stop = -(-wanted.stop // per_packet)
    return first * per_packet, _decode(file, run, first, stop)


def _decode(file: BinaryIO, run: Run, first: int, stop: int) -> Iterator[av.AudioFrame]:
    decoder = cast(av.AudioCodecContext, av.CodecContext.create("mp3float", "r"))
    missing = min(stop * _FRAMES_IN_A_PACKET, run.frames) - first * _FRAMES_IN_A_PACKET
    file.seek(run.offsets[first])
    for start, end in pairwise(run.offsets[first : stop + 1]):
        frames = decoder.decode(av.Packet(file.read(end - start)))
        missing -= len(frames)
        yield from frames
    if missing:
        raise ValueError(f"{missing} of its frames are damaged")


def _next_run(file: BinaryIO, position: int) -> int | None:
    while piece := read_at(file, position, _BYTES_AT_ONCE + 1):
        for sync in _SYNC.finditer(piece):
            if (run := _run_at(file, position + sync.start())) and run.frames >= _MIN_FRAMES_IN_A_ROW:
                return position + sync.start()
        position += _BYTES_AT_ONCE
    return None


def after_tags(file: BinaryIO, position: int = 0) -> int:
    """The position after any ID3v2 and ID3v1 tags that start at `position`."""
    while True:
        header = read_at(file, position, 10)
        if header.startswith(b"ID3") and len(header) == 10:
            size = sum((byte & 0x7F) << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))
            position += 10 + size + (10 if header[5] & 0x10 else 0)
            while (piece := read_at(file, position, 4096)).startswith(b"\0"):
                position += len(piece) - len(piece.lstrip(b"\0"))
        elif header.startswith(b"TAG"):
            position += 128
        else:
            return position


def read_at(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def _run_at(file: BinaryIO, start: int) -> Run | None:
    head = read_at(file, start, _LONGEST_FRAME)
    length, kind = _frame(head[:4])
    if not kind or length > len(head):
        return None
    rate, samples, side_info = kind
    declared, delays = 0, None
    if (tag := head[4 + side_info : length]).startswith((b"Xing", b"Info")):
        declared, delays = _read_xing(tag)
        start += length
    elif head.startswith(b"VBRI", 36):
        declared = int.from_bytes(head[50:54])
        start += length
    offsets, frames = _walk(file, start, kind)

    sound = range(frames * samples)
    if delays:
        stop = len(sound) - delays[1] + _DECODER_DELAY if frames == declared else None
        sound = sound[delays[0] + _DECODER_DELAY : stop]
    # Some encoders count the header's own frame. LAME and FFmpeg, which also write the delays, do not.
    counts_itself = not delays and frames == declared - 1 and read_at(file, offsets[-1], 1) != b"\xff"
    return Run(offsets, frames, rate, samples, 6 + side_info, frames < declared and not counts_itself, sound)


def _walk(file: BinaryIO, start: int, kind: tuple[int, int, int]) -> tuple["array[int]", int]:
    """The offsets of a `Run`, and the number of its frames."""
    offsets, frames = array("q"), 0
    while True:
        piece, end = read_at(file, start, _BYTES_AT_ONCE), 0
        length, next_kind = _frame(piece[:4])
        while next_kind == kind and end + length <= len(piece):
            if not frames % _FRAMES_IN_A_PACKET:
                offsets.append(start + end)
            end, frames = end + length, frames + 1
            length, next_kind = _frame(piece[end : end + 4])
        start += end
        if end + _LONGEST_FRAME <= len(piece) or len(piece) < _BYTES_AT_ONCE:
            offsets.append(start)
            return offsets, frames


def _read_xing(tag: bytes) -> tuple[int, tuple[int, int] | None]:
    """The frame count, and the encoder's lead-in and padding in samples."""
    flags = int.from_bytes(tag[4:8])
    frames = int.from_bytes(tag[8:12]) if flags & 1 else 0
    encoder = tag[8 + sum(size for bit, size in ((1, 4), (2, 4), (4, 100), (8, 4)) if flags & bit) :]
    if not encoder.startswith((b"LAME", b"Lavf", b"Lavc")):
        return frames, None
    return frames, divmod(int.from_bytes(encoder[21:24]), 1 << 12)


@lru_cache(4096)
def _frame(header: bytes) -> tuple[int, tuple[int, int, int] | None]:
    """The length and kind of a frame: its rate, samples and bytes of side information. None for no frame."""
    if len(header) < 4 or not _SYNC.match(header) or (rate_index := header[2] >> 2 & 3) == 3:
        return 0, None
    version, is_mono = header[1] >> 3 & 3, header[3] >> 6 == 3
    is_mpeg1 = version == 3
    if not (kbits := (_MPEG1_KBITS if is_mpeg1 else _MPEG2_KBITS)[header[2] >> 4]):
        return 0, None
    rate, samples = _SAMPLE_RATES[version][rate_index], 1152 if is_mpeg1 else 576
    side_info = (17 if is_mono else 32) if is_mpeg1 else (9 if is_mono else 17)
    return samples // 8 * kbits * 1000 // rate + (header[2] >> 1 & 1), (rate, samples, side_info)
