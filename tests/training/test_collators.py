"""`WhisperCollator` on rows with prompts. processors/test_ctc.py has `CTCCollator`."""

import numpy as np
import pytest
from support.peers import torch, transformers

from shardsmith.collators import WhisperCollator

pytestmark = pytest.mark.torch

END, START, ENGLISH, TASK, PREVIOUS, NO_SPEECH, NO_TIMES = 90, 91, 92, 93, 94, 95, 96
PLAIN = [START, ENGLISH, TASK, NO_TIMES, 7, 8, 9, END]
PROMPTED = [PREVIOUS, 5, 6, START, ENGLISH, TASK, 97, 7, 99, END]
SILENT = [START, NO_SPEECH, END]


def rows(*sequences):
    sound = np.random.default_rng(0).normal(size=(4, 20))
    return [{"input_features": sound, "labels": labels} for labels in sequences]


@pytest.fixture
def model():
    sizes = {"num_mel_bins": 4, "max_source_positions": 10, "d_model": 12, "vocab_size": 100}
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    ids = {"pad_token_id": END, "bos_token_id": END, "eos_token_id": END, "decoder_start_token_id": START}
    transformers.set_seed(0)
    config = transformers.WhisperConfig(**sizes, **layers, **ids, begin_suppress_tokens=None)
    return transformers.WhisperForConditionalGeneration(config).eval()


def test_the_prompt_is_read_and_not_learned(model):
    batch = WhisperCollator()(rows(PROMPTED, SILENT, [PREVIOUS, 5, *SILENT]))
    assert batch["labels"].tolist() == [
        [-100] * 3 + PROMPTED[4:],
        SILENT[1:] + [-100] * 7,
        [-100] * 2 + SILENT[1:] + [-100] * 5,
    ]
    assert batch["decoder_input_ids"][:2].tolist() == [PROMPTED[:-1], SILENT + [END] * 6]
    one, other = (model(**WhisperCollator()(rows([PREVIOUS, word, *PLAIN]))).loss for word in (5, 6))
    assert one != other


def test_without_a_prompt_the_loss_is_that_of_the_labels_alone(model):
    batch = WhisperCollator()(rows(PLAIN, SILENT))
    assert batch["labels"][0].tolist() == PLAIN[1:]
    assert model(**batch).loss == model(batch["input_features"], labels=batch["labels"]).loss


@pytest.mark.parametrize("name", ["tiny", "tiny.en"])
def test_with_real_tokenizers(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"openai/whisper-{name}")
    prompt, own = tokenizer.get_prompt_ids("Before").tolist(), tokenizer("Hello").input_ids
    labels = WhisperCollator()(rows(prompt + own))["labels"]
    assert labels.tolist() == [[-100] * len(prompt) + own[1:]]


@pytest.mark.parametrize(
    "labels",
    [[1, 9, 3, 8, 2], [5, 1, 6, 40, 0], [5, 6, 1, 40, 0], [93, 91, 92, 7, 90], [93, 94, 91, 7, 90], [7]],
)
def test_ids_of_another_layout_are_left_to_the_model(labels):
    batch = WhisperCollator()(rows(labels))
    assert batch.keys() == {"input_features", "labels"} and batch["labels"].tolist() == [labels[1:]]


def test_the_trainer_smooths_labels_and_generates_without_seeing_them(model, tmp_path):
    options = {"predict_with_generate": True, "generation_max_length": 12, "label_smoothing_factor": 0.1}
    arguments = transformers.Seq2SeqTrainingArguments(
        tmp_path, max_steps=1, report_to=[], save_strategy="no", use_cpu=True, **options
    )
    examples = rows(PROMPTED, PLAIN, SILENT)
    trainer = transformers.Seq2SeqTrainer(model, arguments, WhisperCollator(), examples)
    assert np.isfinite(trainer.train().training_loss)
    predicted = trainer.predict(examples).predictions
    free = model.generate(WhisperCollator()(examples)["input_features"], max_length=12)
    torch.testing.assert_close(torch.from_numpy(predicted)[:, : free.shape[1]], free)
