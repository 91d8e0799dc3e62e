"""Greedy decoding with a Whisper model. Only a worker imports this module, and with it torch.

transformers' `generate` would obey the checkpoint's generation config, run the encoder again to detect the
language, and follow a loop to the last of 448 tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    GenerationConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)
from transformers.utils import logging

from shardsmith import ShardsmithError
from shardsmith.corpus import some

from .checkpoint import FLAG, Checkpoint
from .hypothesis import Hypothesis, ends_in_loop

Advance = Callable[[list[list[int]]], Any]
"""Takes each clip's next tokens, and gives the logits of the token after them."""


class Recognizer:
    def __init__(self, checkpoint: Checkpoint, batch_size: int) -> None:
        self._checkpoint, self._batch_size = checkpoint, batch_size
        self.is_on_gpu: bool = torch.cuda.is_available()
        self._device, self._dtype = ("cuda", torch.float16) if self.is_on_gpu else ("cpu", torch.float32)
        self._extractor = WhisperFeatureExtractor(**checkpoint.extractor)
        with _running():
            self._network = _load(checkpoint, self._dtype).to(self._device)
        self._suppressed = torch.tensor(checkpoint.suppressed, device=self._device)

    def transcribe(self, clips: Sequence[np.ndarray], languages: Sequence[str | None]) -> list[Hypothesis]:
        """Of at most `batch_size` clips. A language that is None is detected."""
        checkpoint, tokens = self._checkpoint, self._checkpoint.tokens
        with _running(), torch.inference_mode():
            advance = self._decoder_for(clips)
            first = advance([[tokens["startoftranscript"]]] * len(clips))
            no_speech = tokens.get("nospeech") or tokens.get("nocaptions")
            silences = first.softmax(-1)[:, no_speech].tolist() if no_speech else [0.0] * len(clips)
            codes = [
                language or self._detected(logits) for language, logits in zip(languages, first, strict=True)
            ]
            texts = self._greedy(advance, list(map(checkpoint.prompt, codes)))
        return [
            Hypothesis(
                text=checkpoint.tokenizer.decode(written).strip(),
                language=code,
                avg_logprob=logprob / len(written),
                no_speech_prob=silence,
                is_finished=written[-1] == checkpoint.end,
            )
            for (written, logprob), code, silence in zip(texts, codes, silences, strict=True)
        ]

    def _decoder_for(self, clips: Sequence[np.ndarray]) -> Advance:
        """Kernels round by the shape of their input. So that a clip's result does not depend on the others,
        the encoder takes each alone, and the decoder always takes a full batch."""
        network, padding = self._network, self._batch_size - len(clips)
        encoded = list(map(self._encoded, clips))
        sound = torch.cat(encoded + encoded[:1] * padding)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

        def advance(tokens: list[list[int]]) -> Any:
            inputs = torch.tensor(tokens + tokens[:1] * padding, device=self._device)
            # By position, since the cache's keyword differs between releases of transformers 5.
            states = network.model.decoder(inputs, None, sound, cache, use_cache=True).last_hidden_state
            return network.proj_out(states[:, -1])[: len(clips)].float()

        return advance

    def _encoded(self, samples: np.ndarray) -> Any:
        features = self._extractor(samples, sampling_rate=self._checkpoint.rate, return_tensors="pt")
        mel = features["input_features"].to(self._device, self._dtype)
        return self._network.model.encoder(mel).last_hidden_state

    def _detected(self, logits: Any) -> str:
        codes, tokens = self._checkpoint.languages, self._checkpoint.tokens
        if not self._checkpoint.is_multilingual:
            return codes[0]
        return codes[int(logits[[tokens[code] for code in codes]].argmax())]

    def _greedy(self, advance: Advance, prompts: list[list[int]]) -> list[tuple[list[int], float]]:
        """Each clip's tokens, and the sum of their log probabilities."""
        written: list[list[int]] = [[] for _ in prompts]
        sums, writing, inputs = [0.0] * len(prompts), set(range(len(prompts))), prompts
        for _ in range(self._checkpoint.max_tokens - len(prompts[0])):
            logits = advance(inputs).index_fill(-1, self._suppressed, -torch.inf)
            logprobs, best = (values.tolist() for values in logits.log_softmax(-1).max(-1))
            for row in sorted(writing):
                written[row].append(best[row])
                sums[row] += logprobs[row]
                if best[row] == self._checkpoint.end or ends_in_loop(written[row]):
                    writing.remove(row)
            if not writing:
                break
            inputs = [[token] for token in best]
        return list(zip(written, sums, strict=True))


@contextmanager
def _running() -> Iterator[None]:
    # There is a worker for each core, and more threads would round differently.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    except torch.OutOfMemoryError:
        raise ShardsmithError(
            f"The GPU is out of memory. Lower --transcribe-batch-size, or pass a smaller {FLAG}."
        ) from None
    finally:
        torch.set_num_threads(threads)


def _load(checkpoint: Checkpoint, dtype: Any) -> Any:
    files = checkpoint.files
    # Another machine of a cluster fetches them here, at the commit that was fingerprinted.
    files.find("config.json")
    folder = files.weights()[0].parent
    try:
        with _without_progress_bar():
            network, report = WhisperForConditionalGeneration.from_pretrained(
                folder, dtype=dtype, generation_config=GenerationConfig(), output_loading_info=True
            )
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each kind of weights file has errors of its own
        problem = " ".join(str(error).split())[:300].rstrip(".")
        raise ShardsmithError(f"{FLAG} {files.name} cannot be loaded: {problem}. Save it again.") from None
    # transformers would fill them with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise ShardsmithError(
            f"{FLAG} {files.name} lacks the weights {some(missing, 2)}. Name a whole Whisper model."
        )
    return network


@contextmanager
def _without_progress_bar() -> Iterator[None]:
    """Each worker's would be drawn over the build's."""
    was_on = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            logging.enable_progress_bar()
