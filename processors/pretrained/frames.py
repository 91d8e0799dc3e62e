"""How many frames a CTC model makes of its input, and how many its labels need."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from shardsmith import Reject

_ON_WAVEFORMS = (
    "data2vec-audio",
    "hubert",
    "sew",
    "sew-d",
    "unispeech",
    "unispeech-sat",
    "wav2vec2",
    "wav2vec2-conformer",
    "wavlm",
)
MODEL_TYPES = (*_ON_WAVEFORMS, "wav2vec2-bert", "parakeet_ctc")


class Convolution(NamedTuple):
    kernel: int
    stride: int
    padding: int = 0


def convolutions_of(config: Any) -> list[Convolution]:
    """As the loss of a model of `MODEL_TYPES` counts them."""
    adapters = config.num_adapter_layers if getattr(config, "add_adapter", False) else 0
    if config.model_type in _ON_WAVEFORMS:
        layers = list(map(Convolution, config.conv_kernel, config.conv_stride))
        return layers + [Convolution(1, config.adapter_stride) for _ in range(adapters)]
    if config.model_type == "wav2vec2-bert":
        kernel = config.adapter_kernel_size
        return [Convolution(kernel, config.adapter_stride, kernel // 2)] * adapters
    encoder = config.encoder_config
    kernel, stride = encoder.subsampling_conv_kernel_size, encoder.subsampling_conv_stride
    return [Convolution(kernel, stride, (kernel - 1) // 2)] * int(math.log2(encoder.subsampling_factor))


def check_fit(labels: list[int], length: int, convolutions: list[Convolution], name: str) -> None:
    """Reject a clip of `length` inputs whose loss would be infinite."""
    for kernel, stride, padding in convolutions:
        length = max(0, (length + 2 * padding - kernel) // stride + 1)
    # Only a blank between two equal labels keeps them from being read as one.
    needed = len(labels) + sum(one == other for one, other in pairwise(labels))
    if length < needed:
        raise Reject("too_few_frames", f"the text needs {needed} frames, and {name} gives {length}")
