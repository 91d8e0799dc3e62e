"""Tells a codec that PyAV lacks, which fails a build, from a damaged header, which is a reject."""

import av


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
