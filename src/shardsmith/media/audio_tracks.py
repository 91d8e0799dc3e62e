"""The sound track of a container: which one it is, when it starts, and how long it lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import av
from av.stream import Discard, Disposition

from ..errors import Reject
from .ffmpeg import check_decoder, open_container, packets_of

# Less is the rounding of time stamps, or a codec's own lead-in.
_SHORTEST_DELAY_SECONDS = 0.005


@contextmanager
def open_audio(file: BinaryIO, name: str) -> Iterator[av.container.InputContainer]:
    """A container whose sound has a decoder, and whose other streams are not read."""
    file.seek(0)
    head = file.read(36)
    # FFmpeg searches a 16-bit WAV for a compressed stream in disguise, which takes ten times the decoding.
    options = {"max_probe_packets": "1"} if head[8:12] == b"WAVE" else {}
    # It also believes the size of zero that it writes itself when it sends RF64 to a pipe.
    if head.startswith(b"RF64") and head[12:16] == b"ds64" and not any(head[20:36]):
        options["ignore_length"] = "1"
    with open_container(file, **options) as container:
        if not container.streams.audio:
            raise Reject("undecodable_audio", f"{name} has no audio stream")
        check_decoder(container, sound := sound_of(container))
        for other in container.streams:
            if other.index != sound.index:
                other.discard = Discard.all
        yield container


def sound_of(container: av.container.InputContainer) -> av.AudioStream:
    """The track that a player takes: the first that is marked as default, or else the first."""
    tracks = container.streams.audio
    return next((track for track in tracks if Disposition.default in track.disposition), tracks[0])


def picture_of(container: av.container.InputContainer) -> av.VideoStream | None:
    """None for sound alone, with or without cover art."""
    return next(
        (one for one in container.streams.video if Disposition.attached_pic not in one.disposition), None
    )


def delay_of(container: av.container.InputContainer, first: av.AudioFrame | None = None) -> int:
    """How many samples into a video its sound starts: by its `first` frame, or else by the header."""
    stream = sound_of(container)
    ticks, rate = (first.pts, first.sample_rate) if first else (stream.start_time, stream.rate)
    if ticks is None or container.start_time is None or not stream.time_base or not picture_of(container):
        return 0
    seconds = float(ticks * stream.time_base) - container.start_time / av.time_base
    return round(seconds * rate) if seconds >= _SHORTEST_DELAY_SECONDS else 0


def new_decoder(stream: av.AudioStream) -> av.AudioCodecContext:
    """AAC and AC-3 draw noise from a generator that no seek resets, so a used decoder gives other samples."""
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(stream.codec_context.name, "r"))
    decoder.extradata = header = stream.codec_context.extradata
    if header and header.startswith(b"OpusHead"):
        # It starts within the stream, and must not drop what the header says to drop of the start.
        decoder.extradata = header[:10] + bytes(2) + header[12:]
    if not header:
        decoder.sample_rate, decoder.layout = stream.rate, stream.layout
    return decoder


def declared_seconds(container: av.container.InputContainer) -> float:
    stream = sound_of(container)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    # With other streams, the container's length may be that of a longer video.
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base - max(0, start)
    return 0


def seconds_of_packets(container: av.container.InputContainer) -> float:
    stream, first, last, total, longest, count = sound_of(container), None, 0, 0, 0, 0
    for packet in packets_of(container, stream):
        if packet.pts is None or not packet.duration:
            return 0
        first, last = packet.pts if first is None else first, packet.pts
        total, longest, count = total + packet.duration, max(longest, packet.duration), count + 1
    if first is None or not stream.time_base:
        return 0
    # A bare stream's times are sums of durations that were rounded down.
    total += count if stream.time_base * stream.rate < 1 else 0
    # A last packet may decode to more than it says, and times may start anew.
    return float((max(total, last - first + longest) + 1) * stream.time_base)
