"""What audio and video share in their use of FFmpeg."""

from typing import BinaryIO, cast

import av

from ..errors import ShardsmithError

# A playlist posing as a clip or a video must not make FFmpeg open other files or addresses.
_NO_OTHER_INPUTS = {"protocol_whitelist": "none"}


def open_container(file: object, **options: str) -> av.container.InputContainer:
    return av.open(
        cast(BinaryIO, file), "r", container_options=_NO_OTHER_INPUTS | options, metadata_errors="ignore"
    )


def no_decoder(name: str) -> ShardsmithError:
    """A codec that PyAV lacks fails the build, where a damaged header is a reject."""
    return ShardsmithError(
        f"The installed PyAV has no decoder for the codec of {name}. "
        "Install a PyAV that has it, or convert or remove the file."
    )


def names_its_codec(container: av.container.InputContainer, kind: str) -> bool:
    """Whether FFmpeg knows the codec of the first `Audio` or `Video` stream, decoder or not."""
    # PyAV shows no codec without a decoder. Only FFmpeg's own description of the file does.
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        described: str = container.dumps_format()  # type: ignore[attr-defined]
    finally:
        av.logging.set_level(level)
    return not described.partition(f": {kind}: ")[2].startswith("none")
