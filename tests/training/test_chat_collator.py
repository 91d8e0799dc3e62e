"""ChatCollator, held against the real processors and a tiny random Qwen3-VL."""

import copy
import runpy
import shutil
import sys

import datasets
import pytest
from support.chat_models import SMOLLM, SMOLVLM, from_hub, qwen, real_inputs, real_processor, tiny_qwen3_vl
from support.conversations import chat, picture, save_rows
from support.outputs import IN_PROCESS, ROOT
from support.peers import torch, transformers
from support.video import write_video

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.collators import ChatCollator

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:'pin_memory'")]

ROWS = [
    chat("Hello"),
    chat("<image>And<image>", images=["a.png", "b.jpg"]),
    chat("<video>When?", video="a.mp4"),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory, real_data):
    """By a model's name, its folder and a dataset of the rows that it takes: text, images and a video."""
    folder, made = tmp_path_factory.mktemp("chats"), {}
    (folder / "a.png").write_bytes(picture(size=(64, 64)))
    (folder / "b.jpg").write_bytes(picture(size=(333, 100), encoding="JPEG"))
    write_video(folder / "a.mp4", count=200, rate=5)

    def built(name):
        if name not in made:
            model = qwen(real_data, name) if name.startswith("qwen") else from_hub(name)
            rows = {SMOLVLM: ROWS[:2], SMOLLM: [ROWS[0], chat("A longer question")]}.get(name, ROWS)
            out = folder / f"out{len(made)}"
            shardsmith.build(
                save_rows(folder / "rows.jsonl", rows), out, model=model, nframes=8, **IN_PROCESS
            )
            assert len(shardsmith.read(out)) == len(rows)
            made[name] = model, out
        return made[name]

    return built


@pytest.mark.parametrize("name", ["qwen2.5-vl", "qwen3-vl", SMOLVLM, SMOLLM])
def test_a_mixed_batch_holds_what_the_real_processor_gives_each_row(built, name):
    model, out = built(name)
    rows, processor = list(shardsmith.read(out)), real_processor(model)
    batch, real = ChatCollator(processor)(rows), [real_inputs(processor, row) for row in rows]
    assert batch.keys() == {"labels"}.union(*real)
    for at, (row, own) in enumerate(zip(rows, real, strict=True)):
        for key, value in own.items():
            if value.shape == own["input_ids"].shape:
                assert batch[key][at, : row["length"]].tolist() == value[0].tolist(), key
            else:
                # SmolVLM's pixels have a place for each row.
                ours = batch[key][at : at + 1] if name == SMOLVLM else batch[key]
                assert ours.shape == value.shape and torch.allclose(ours.float(), value.float()), key
        padding = batch["input_ids"].shape[1] - row["length"]
        assert batch["labels"][at].tolist() == row["labels"] + [-100] * padding
        assert batch["attention_mask"][at].sum() == row["length"]


def test_every_way_to_read_gives_the_same_batch(built):
    model, out = built("qwen3-vl")
    collator, stock = ChatCollator(real_processor(model)), datasets.load_dataset(str(out), split="train")
    expected = collator(list(shardsmith.read(out)))
    for rows in (shardsmith.read(out, decode=False), stock):
        batch = collator(list(rows))
        assert all(torch.equal(batch[key], expected[key]) for key in expected)


def test_a_video_keeps_its_true_times(built):
    model, out = built("qwen3-vl")
    prompt = real_processor(model).decode(shardsmith.read(out)[2]["input_ids"])
    assert prompt.count(" seconds>") == 4 and "<37.0 seconds>" in prompt
    model, out = built("qwen2.5-vl")
    batch = ChatCollator(real_processor(model))([shardsmith.read(out)[2]])
    assert batch["second_per_grid_ts"].tolist() == pytest.approx([10])


def test_a_tiny_qwen3_vl_takes_a_mixed_batch_forward_and_backward(built):
    folder, out = built("qwen3-vl")
    rows, collator, model = (
        list(shardsmith.read(out)),
        ChatCollator(real_processor(folder)),
        tiny_qwen3_vl(),
    )
    batch = collator(rows)
    for name in ("pixel_values", "pixel_values_videos"):
        batch[name].requires_grad_()
    (loss := model(**batch).loss).backward()
    assert batch["pixel_values"].grad.any() and batch["pixel_values_videos"].grad.any()
    # Each row has as many labels, so padding would show in the mean.
    with torch.no_grad():
        alone = [model(**collator([row])).loss.item() for row in rows]
    assert loss.item() == pytest.approx(sum(alone) / 3, rel=1e-5)


def test_another_processor_is_an_error_in_the_first_batch(built):
    model, out = built("qwen3-vl")
    rows, smaller = list(shardsmith.read(out)), copy.copy(real_processor(model))
    smaller.image_processor = type(smaller.image_processor)(patch_size=16, min_pixels=1024, max_pixels=9999)
    for name in ("qwen2.5-vl", SMOLVLM, SMOLLM):
        for row in rows:
            with pytest.raises(ShardsmithError, match=f"does not match the build of row {row['key']}"):
                ChatCollator(real_processor(built(name)[0]))([row])
    with pytest.raises(ShardsmithError, match=r"makes \d+ image tokens where the row has 139"):
        ChatCollator(smaller)(rows)


def test_a_later_row_of_another_models_build_is_an_error(built):
    (model, out), (_, other) = built("qwen3-vl"), built(SMOLLM)
    (collator := ChatCollator(real_processor(model)))([shardsmith.read(out)[0]])
    with pytest.raises(ShardsmithError, match="as another text"):
        collator([shardsmith.read(other)[0]])


def test_a_processor_that_would_lose_the_images_of_a_batch_is_an_error(built, monkeypatch):
    # It insists on a package with which it spells out numbers.
    monkeypatch.setattr("transformers.models.smolvlm.processing_smolvlm.num2words", str)
    tokenizer = real_processor(from_hub(SMOLVLM)).tokenizer
    parts = (
        transformers.SmolVLMImageProcessor(),
        copy.deepcopy(tokenizer),
        transformers.SmolVLMVideoProcessor(),
    )
    image, video = shardsmith.read(built("qwen3-vl")[1])[1:]
    row = {"input_ids": [1], "labels": [1], "images": image["images"], "videos": video["videos"]}
    with pytest.raises(ShardsmithError, match="loses one if a batch has both"):
        ChatCollator(transformers.SmolVLMProcessor(*parts))([row])


def test_missing_columns_are_explained(built):
    model, out = built("qwen3-vl")
    row, collator = shardsmith.read(out)[0], ChatCollator(real_processor(model))
    with pytest.raises(ShardsmithError, match="remove_unused_columns=False"):
        collator([{name: row[name] for name in ("input_ids", "labels")}])
    with pytest.raises(ShardsmithError, match="with --model"):
        collator([{"messages": row["messages"]}])
    with pytest.raises(ShardsmithError, match="without `with_format`"):
        collator(list(datasets.load_dataset(str(out), split="train").with_format("numpy")))


def test_the_example_lowers_the_loss(built, tmp_path, monkeypatch, capsys):
    (folder, out), script = built("qwen3-vl"), ROOT / "examples/train_chat.py"
    tiny_qwen3_vl().save_pretrained(model := tmp_path / "model")
    shutil.copytree(folder, model, dirs_exist_ok=True, ignore=shutil.ignore_patterns("config.json"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), str(out), str(model), "4", "0.05"])
    runpy.run_path(str(script), run_name="__main__")
    *_, before, _, after = capsys.readouterr().out.rstrip(".\n").split()
    assert float(after) < float(before) - 1
    assert len(script.read_text("utf-8").splitlines()) < 25
