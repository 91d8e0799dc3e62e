"""What the decoders share in their use of FFmpeg: opening a file, and turning its errors into rejects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import av

from ..errors import Reject, ShardsmithError

MP4, MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
# Colour matrices by their numbers in H.273. FFmpeg refuses the others, which are mostly an encoder's mistake.
_KNOWN_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_UNSPECIFIED, _BT2020, _BT2020_CONSTANT = 2, 9, 10


class DamageError(ValueError):
    """Damage that FFmpeg does not report itself."""


class _Nameless:
    """A file whose extension FFmpeg cannot go by, and in which a wild seek is damage and no disk error."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.read, self.tell = file, file.read, file.tell

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):
            raise DamageError("it points outside itself") from None


def open_container(file: BinaryIO, **options: str) -> av.container.InputContainer:
    file.seek(0)
    # A playlist posing as a clip or a video must not make FFmpeg open other files or addresses.
    options["protocol_whitelist"] = "none"
    return av.open(cast(BinaryIO, _Nameless(file)), "r", container_options=options, metadata_errors="ignore")


def check_decoder(container: av.container.InputContainer, stream: av.stream.Stream) -> None:
    """For a stream that has no decoder, tell a damaged header from a codec that PyAV lacks."""
    if stream.codec_context:
        return
    # PyAV shows no codec without a decoder. Only FFmpeg's own description of the file does.
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        described: str = container.dumps_format()  # type: ignore[attr-defined]
    finally:
        av.logging.set_level(level)
    if described.partition(f": {stream.type.title()}: ")[2].startswith("none"):
        raise DamageError("its header names no known codec")
    raise av.error.DecoderNotFoundError(0, "no decoder")


def packets_of(
    container: av.container.InputContainer, stream: av.stream.Stream
) -> Iterator["av.Packet[Any]"]:
    for packet in container.demux(stream):
        # An empty packet would tell the decoder that the stream has ended.
        if packet.size:
            yield packet
        elif packet.pos is None and packet.dts is None:
            # PyAV's own end mark. Past it, PyAV stumbles over any stream that appeared after the header.
            return


def fix_colour_matrix(frame: av.VideoFrame) -> None:
    if frame.colorspace not in _KNOWN_MATRICES:
        frame.colorspace = _BT2020 if frame.colorspace == _BT2020_CONSTANT else _UNSPECIFIED


@contextmanager
def rejecting_damage(name: str, reason: str, noun: str, damage: type[Exception]) -> Iterator[None]:
    """FFmpeg's errors and `damage` reject the row for `reason`. A codec that PyAV lacks fails the build."""
    try:
        yield
    except av.error.DecoderNotFoundError:
        raise ShardsmithError(
            f"The installed PyAV has no decoder for the codec of {name}. "
            "Install a PyAV that has it, or convert or remove the file."
        ) from None
    except MemoryError:
        raise
    except (av.FFmpegError, damage) as error:
        cause = getattr(error, "strerror", None) or error
        raise Reject(reason, f"{name} is not {noun} that decodes ({cause})") from None
