"""Packed batches, held against tiny random models that take the same rows singly."""

import copy

import numpy as np
import pytest
from support.chat_models import SMOLLM, SMOLVLM, from_hub, qwen, real_processor
from support.conversations import chat, picture, save_rows
from support.outputs import IN_PROCESS
from support.peers import torch, transformers
from support.video import write_video

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.collators import ChatCollator
from shardsmith.training.padding import packed

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:'pin_memory'")]

LONGER = {"conversations": [*chat("Hello")["conversations"], *chat("And once more?")["conversations"]]}
TEXTS = [chat("Hello"), LONGER, chat("A third question")]
IMAGES = [chat("<image>And<image>", images=["a.png", "b.png"]), LONGER, chat("<image>", images=["b.png"])]
MIXED = [
    chat("<video>When?", video="a.mp4"),
    *IMAGES,
    chat("<video><image>", video="b.mp4", images=["a.png"]),
]

# Weights as large as these make a wrong position show in the loss.
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "initializer_range": 0.5}
TEXT = SIZES | {"num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 16}


def tiny_llama(attention="sdpa"):
    transformers.set_seed(0)
    config = transformers.LlamaConfig(**TEXT, vocab_size=49152)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def tiny_vision_model(name):
    transformers.set_seed(0)
    rope = {"rope_type": "default", "mrope_section": [4, 2, 2], "rope_theta": 1e4}
    text = TEXT | {"rope_parameters": rope}
    vision = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 1, "out_hidden_size": 16}
    if name == SMOLVLM:
        vision = SIZES | {"num_hidden_layers": 1, "image_size": 512, "patch_size": 64}
        text = TEXT | {"model_type": "llama", "vocab_size": 49280}
        settings = {"image_token_id": 49190, "scale_factor": 1, "pad_token_id": 2}
        config = transformers.Idefics3Config(text_config=text, vision_config=vision, **settings)
    elif name == "qwen2-vl":
        vision = {"hidden_size": 16, "embed_dim": 16, "depth": 1, "num_heads": 1}
        config = transformers.Qwen2VLConfig(text_config=text, vision_config=vision)
    elif name == "qwen2.5-vl":
        vision |= {"tokens_per_second": 2}
        config = transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision)
    else:
        vision |= {"deepstack_visual_indexes": [0]}
        config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision)
    return transformers.AutoModelForImageTextToText.from_config(config)


def loss_of(model, batch):
    """Only the logits that have a label are computed, since the vocabularies are large."""
    targets = batch["labels"][0, 1:]
    (places,) = torch.nonzero(targets != -100, as_tuple=True)
    with torch.no_grad():
        return model(**batch, logits_to_keep=places, shift_labels=targets[places]).loss.item()


def loss_taken_singly(model, processor, rows):
    """The mean over all rows' labels."""
    losses = [loss_of(model, ChatCollator(processor)([row])) for row in rows]
    counts = [np.not_equal(row["labels"][1:], -100).sum() for row in rows]
    return pytest.approx(np.average(losses, weights=counts), rel=1e-5)


def named(tokenizer, folder):
    """As if it had been loaded from there."""
    (other := copy.copy(tokenizer)).name_or_path = str(folder)
    return other


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A model's processor, and some conversations as they were built for it."""
    folder, made = tmp_path_factory.mktemp("chats"), {}
    (folder / "a.png").write_bytes(picture(size=(60, 250)))
    (folder / "b.png").write_bytes(picture(size=(333, 70)))
    write_video(folder / "a.mp4", count=40, rate=3)
    write_video(folder / "b.mp4", count=12, rate=7)

    def built(model, rows):
        if model not in made:
            out = folder / f"out{len(made)}"
            shardsmith.build(
                save_rows(folder / "rows.jsonl", rows), out, model=model, nframes=6, **IN_PROCESS
            )
            made[model] = list(shardsmith.read(out))
            assert len(made[model]) == len(rows)
        return real_processor(model), made[model]

    return built


@pytest.fixture
def texts(built):
    return built(from_hub(SMOLLM), TEXTS)


def test_a_batch_of_text_is_that_of_transformers_own_collator(texts):
    tokenizer, rows = texts
    # A first label that is not ignored already.
    rows = [row | {"labels": row["input_ids"]} for row in rows]
    own = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)(rows)
    batch = (collator := ChatCollator(tokenizer, padding_free=True))(rows)
    assert collator.padding_free and batch.pop("use_cache") is False
    torch.testing.assert_close(batch, own, rtol=0, atol=0)
    assert type(batch["max_length_q"]) is int


def test_ids_of_any_integer_type_are_packed():
    rows = [np.array([7], np.uint16), np.array([8, 9], np.uint16)]
    batch = packed(rows, rows)
    assert batch["labels"].tolist() == [[-100, -100, 9]] and batch["input_ids"].dtype == torch.int64


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_loss_of_packed_text_is_that_of_its_rows(texts, attention):
    (tokenizer, rows), model = texts, tiny_llama(attention).eval()
    batch, singly = (
        ChatCollator(tokenizer, padding_free=True)(rows),
        loss_taken_singly(model, tokenizer, rows),
    )
    assert model(**batch).loss.item() == singly
    # Each of these lets a row see those before it.
    mask = torch.ones_like(batch["input_ids"])
    for change in ({"position_ids": None}, {"use_cache": True}, {"attention_mask": mask}):
        assert loss_of(model, batch | change) != singly


@pytest.mark.parametrize(("kind", "checkpointing"), [("Trainer", True), ("Seq2SeqTrainer", False)])
def test_a_trainer_keeps_the_rows_apart(texts, tmp_path, kind, checkpointing):
    (tokenizer, rows), model = texts, tiny_llama()
    singly = loss_taken_singly(model, tokenizer, rows)
    settings = transformers.Seq2SeqTrainingArguments(
        tmp_path, max_steps=1, save_strategy="no", report_to=[], remove_unused_columns=False, use_cpu=True
    )
    settings.use_cache = True
    if checkpointing:
        model.gradient_checkpointing_enable()
    trainer = getattr(transformers, kind)(model, settings, ChatCollator(tokenizer, padding_free=True), rows)
    assert trainer.evaluate(rows)["eval_loss"] == singly
    assert trainer.train().training_loss == singly
    assert model.is_gradient_checkpointing == checkpointing


@pytest.mark.parametrize("name", ["qwen2-vl", "qwen2.5-vl", "qwen3-vl"])
def test_qwen_gets_its_own_positions_and_the_loss_of_its_rows(built, real_data, tmp_path, name):
    processor, rows = built(qwen(real_data, name.replace("2-", "2.5-")), MIXED)
    if name == "qwen2-vl":
        # Its ids and pixels are those of Qwen2.5-VL.
        parts = processor.image_processor, named(processor.tokenizer, tmp_path), processor.video_processor
        processor = transformers.Qwen2VLProcessor(*parts, chat_template=processor.chat_template)
    model, batch = tiny_vision_model(name).eval(), ChatCollator(processor, padding_free=True)(rows)
    alone = [ChatCollator(processor)([row]) for row in rows]
    own = torch.cat([model.model.get_rope_index(**one)[0] for one in alone], dim=-1)
    assert torch.equal(batch["position_ids"][1:], own)
    assert torch.equal(batch["mm_token_type_ids"], torch.cat([one["mm_token_type_ids"] for one in alone], 1))
    assert loss_of(model, batch) == (singly := loss_taken_singly(model, processor, rows))
    # Without the boundaries, and without the grids.
    for positions in (own, batch["position_ids"][:1].expand(4, -1, -1)):
        assert loss_of(model, batch | {"position_ids": positions}) != singly


def test_qwen_keeps_rows_of_text_apart_with_its_tokenizer_alone(built, real_data):
    processor, rows = built(qwen(real_data, "qwen2.5-vl"), MIXED)
    tokenizer, rows = copy.copy(processor.tokenizer), [rows[2]] * 2
    tokenizer.chat_template, model = processor.chat_template, tiny_vision_model("qwen2.5-vl").eval()
    batch = ChatCollator(tokenizer, padding_free=True)(rows)
    assert loss_of(model, batch) == loss_taken_singly(model, tokenizer, rows)


def test_smolvlm_gets_no_padding_images_and_the_loss_of_its_rows(built):
    (processor, rows), model = built(from_hub(SMOLVLM), IMAGES), tiny_vision_model(SMOLVLM).eval()
    batch = ChatCollator(processor, padding_free=True)(rows)
    assert batch["pixel_values"].shape == (1, 15, 3, 512, 512)
    assert loss_of(model, batch) == (singly := loss_taken_singly(model, processor, rows))
    assert loss_of(model, batch | {"position_ids": None}) != singly


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ('{"model_type": "falcon_mamba"}', "see each other"),
        ('{"model_type": "glm4v", "vision_config": {}}', "can be packed, and this is glm4v"),
    ],
)
def test_a_model_that_may_mix_the_rows_is_refused(texts, tmp_path, config, problem):
    (tmp_path / "config.json").write_text(config, "utf-8")
    tokenizer = named(texts[0], tmp_path)
    assert not ChatCollator(tokenizer).padding_free
    with pytest.raises(ShardsmithError, match=problem):
        ChatCollator(tokenizer, padding_free=True)


def test_an_unknown_processor_is_refused_without_a_config(texts):
    processor = transformers.LlavaProcessor(transformers.CLIPImageProcessor(), named(texts[0], ""))
    with pytest.raises(ShardsmithError, match="this is LlavaProcessor"):
        ChatCollator(processor, padding_free=True)


def test_only_videos_for_qwen2_5_need_the_config(built, real_data, tmp_path):
    processor, rows = built(qwen(real_data, "qwen2.5-vl"), MIXED)
    (alone := copy.copy(processor)).tokenizer = named(processor.tokenizer, tmp_path)
    collator = ChatCollator(alone, padding_free=True)
    assert len(collator(rows[1:4])["position_ids"]) == 4
    with pytest.raises(ShardsmithError, match="needs tokens_per_second"):
        collator(rows)


def test_another_image_budget_is_an_error_that_names_the_rows(built, real_data):
    processor, rows = built(qwen(real_data, "qwen3-vl"), MIXED)
    other = copy.copy(processor)
    other.image_processor = type(other.image_processor)(patch_size=16, min_pixels=1024, max_pixels=9999)
    with pytest.raises(ShardsmithError, match=rf"row {rows[1]['key']} \+ {rows[3]['key']}: it makes"):
        ChatCollator(other, padding_free=True)([rows[2], rows[1], rows[3]])
