"""Walks an MP3's frame headers, to tell a cut file and to hand FFmpeg many frames in a call."""

import re
from functools import lru_cache
from typing import NamedTuple

_SAMPLE_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
# Every layer III decoder is this many samples late. An encoder's own delay comes on top.
_DECODER_DELAY = 529
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_PADDING = re.compile(rb"\0*")
# One header turns up by chance in cover art. This many in a row do not.
_MIN_FRAMES_IN_A_ROW = 4
MP3_STARTS = (b"ID3", b"TAG", b"\xff")
"""A tag or a frame. `scan_mp3` finds runs only in a file that starts with one."""


class Run(NamedTuple):
    """Unbroken frames of one kind. Files that were joined end to end have several runs."""

    offsets: list[int]
    """Where each frame starts, and the last one ends."""
    rate: int
    samples_per_frame: int
    is_cut: bool
    """It has fewer frames than its Xing, Info or VBRI header declares."""
    sound: range
    """The decoded samples that are not the encoder's lead-in or padding."""


def scan_mp3(content: bytes, *, after_junk: bool = False) -> list[Run]:
    """The file's runs: none unless it starts with layer III frames. A hole in them raises ValueError."""
    runs, position = [], skip_tags(content, 0)
    if after_junk:
        position = _next_run(content, position) or position
    while run := _run_at(content, position):
        runs.append(run)
        position = skip_tags(content, run.offsets[-1])
    # What is left may be a tag of another kind, or a part of a last frame.
    if runs and (more := _next_run(content, position)):
        raise ValueError(f"bytes {position} to {more} are damaged")
    return runs


def _next_run(content: bytes, position: int) -> int | None:
    for sync in _SYNC.finditer(content, position):
        if (run := _run_at(content, sync.start())) and len(run.offsets) > _MIN_FRAMES_IN_A_ROW:
            return sync.start()
    return None


def skip_tags(content: bytes, position: int) -> int:
    """The position after any ID3v2 and ID3v1 tags that start at `position`."""
    while True:
        header = content[position : position + 10]
        if header.startswith(b"ID3") and len(header) == 10:
            size = sum((byte & 0x7F) << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))
            position += 10 + size + (10 if header[5] & 0x10 else 0)
            position += len(zeros[0]) if (zeros := _PADDING.match(content, position)) else 0
        elif header.startswith(b"TAG"):
            position += 128
        else:
            return position


def _run_at(content: bytes, start: int) -> Run | None:
    length, kind = _frame(content[start : start + 4])
    if not kind or start + length > len(content):
        return None
    rate, samples, side_info = kind
    declared, delays = 0, None
    if (tag := content[start + 4 + side_info : start + length]).startswith((b"Xing", b"Info")):
        declared, delays = _read_xing(tag)
        start += length
    elif content.startswith(b"VBRI", start + 36):
        declared = int.from_bytes(content[start + 50 : start + 54])
        start += length

    end, offsets = start, [start]
    length, next_kind = _frame(content[end : end + 4])
    while next_kind == kind and end + length <= len(content):
        end += length
        offsets.append(end)
        length, next_kind = _frame(content[end : end + 4])
    frames = len(offsets) - 1

    sound = range(frames * samples)
    if delays:
        stop = len(sound) - delays[1] + _DECODER_DELAY if frames == declared else None
        sound = sound[delays[0] + _DECODER_DELAY : stop]
    # Some encoders count the header's own frame. LAME and FFmpeg, which also write the delays, do not.
    counts_itself = not delays and frames == declared - 1 and not content.startswith(b"\xff", end)
    return Run(offsets, rate, samples, frames < declared and not counts_itself, sound)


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
