"""Captioned images, from a build to a model's loss. Held against the models' own processors."""

import string

import datasets
import pytest
from support.images import noise, opened, saved, write_tree
from support.outputs import IN_PROCESS, rejects
from support.peers import torch, transformers
from support.rows import build_rows

import shardsmith
from shardsmith import Media, ShardsmithError
from shardsmith.collators import CLIPCollator
from shardsmith.media import decode_image

pytestmark = pytest.mark.torch

CAPTIONS = ["a cat", "two red dogs", "long " * 40]
FILES = {f"{n}.png": saved(noise(size, n)) for n, size in enumerate([(40, 30), (24, 24), (25, 70)])}
COLUMNS = {"image": datasets.Image(), "text": datasets.Value("string")}
LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def tiny_model(kind, folder):
    """The tokenizers state no limit. Siglip has no mask, as the real one, and Siglip2 pads on the left."""
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    special = ["<|startoftext|>", "<|endoftext|>", "<pad>", "<unk>", "<bos>", "<eos>", "<mask>", "▁"]
    ids = {token: number for number, token in enumerate(special + letters)}
    own = {"pad_token": "<pad>", "model_input_names": ["input_ids"]} if kind == "Siglip" else {}
    tokenizer = (transformers.Siglip2Tokenizer if kind == "Siglip2" else transformers.CLIPTokenizer)(
        ids, [], **own
    )
    square = {"height": 16, "width": 16}
    sizes = {
        "CLIP": {"size": {"shortest_edge": 16}, "crop_size": square},
        "Siglip": {"size": square},
        "Siglip2": {"patch_size": 8, "max_num_patches": 4},
    }
    images = getattr(transformers, f"{kind}ImageProcessor")(**sizes[kind])
    (processor := getattr(transformers, f"{kind}Processor")(images, tokenizer)).save_pretrained(folder)
    config = getattr(transformers, f"{kind}Config")(
        text_config={**LAYERS, "vocab_size": len(ids), "bos_token_id": 0, "eos_token_id": 1},
        vision_config={**LAYERS, "image_size": 16, "patch_size": 8},
    )
    config.save_pretrained(folder)
    return processor, transformers.AutoModel.from_config(config)


@pytest.fixture
def build(tmp_path, out):
    def build(**options):
        folder = write_tree(tmp_path / "corpus", FILES)
        images = [Media.at(str(folder / name), name) for name in FILES]
        rows = [{"key": one.name[0], "image": one, "text": CAPTIONS[n]} for n, one in enumerate(images)]
        options = {"processor": "transformers", "model": tmp_path / "model", **IN_PROCESS, **options}
        build_rows(out, COLUMNS, {"train": rows}, **options)
        return list(shardsmith.read(out))

    return build


@pytest.mark.parametrize(("kind", "limit"), [("CLIP", 77), ("Siglip", 64), ("Siglip2", 64)])
def test_every_reader_gives_the_processors_batch(build, tmp_path, out, caplog, kind, limit):
    processor, model = tiny_model(kind, tmp_path / "model")
    build(long_text="truncate")
    assert f"Rows whose text was truncated to {limit} tokens: 1, such as 2." in caplog.messages

    def expected(keys):
        text = {"padding": True if kind == "CLIP" else "max_length", "truncation": True, "max_length": limit}
        if kind == "Siglip2":
            text |= {"patch_size": 8, "max_num_patches": 4}
        images = [opened(FILES[f"{key}.png"]) for key in keys]
        return dict(processor(images, [CAPTIONS[int(key)] for key in keys], return_tensors="pt", **text))

    def collate(rows):
        return CLIPCollator(processor)(rows), [row["key"] for row in rows]

    stock = datasets.load_dataset(str(out), split="train")
    readers = [shardsmith.read(out), stock, stock.with_format("numpy"), stock.with_format("torch")]
    loaders = [torch.utils.data.DataLoader(rows, 2, collate_fn=collate) for rows in readers]
    # No workers: a fork of Python 3.11 hangs if a native thread, such as Arrow's, enters Python just then.
    for loader in [*loaders, shardsmith.Mix([out], epoch_size=3).loader(3, 0, collate_fn=collate)]:
        for batch, keys in loader:
            torch.testing.assert_close(batch, expected(keys), rtol=0, atol=0, check_dtype=kind != "Siglip2")
    assert ("attention_mask" in batch) == (kind != "Siglip")
    model(**CLIPCollator(processor, return_loss=True)(list(stock))).loss.backward()
    assert all(part.grad.isfinite().all() for part in model.parameters())


def test_after_the_image_processor_and_without_truncation(build, tmp_path, out):
    processor, _ = tiny_model("CLIP", tmp_path / "model")
    # The first is cropped and handed on as pixels, and the second as its file.
    rows = build(processor=["image", "transformers"], short_side=24, center_crop=True)
    assert [reject["reason"] for reject in rejects(out)] == ["text_too_long"]
    crops = [decode_image(FILES[name], name, short_side=24, center_crop=True) for name in ("0.png", "1.png")]
    expected = processor(crops, CAPTIONS[:2], padding=True, return_tensors="pt")
    torch.testing.assert_close(CLIPCollator(processor)(rows), dict(expected), rtol=0, atol=0)


def test_what_is_not_for_the_model_is_refused(tmp_path):
    processor, _ = tiny_model("Siglip", tmp_path)
    row = {"pixel_values": [[0.0]], "input_ids": [1]}
    for other, message in [
        ({"image": b"", "text": "a"}, "no pixel_values"),
        (row | {"input_ids": [1] * 65}, "65 tokens, and the model 64"),
        (row | {"pixel_values": [[0.0, 0.0]]}, "to one size"),
    ]:
        with pytest.raises(ShardsmithError, match=message):
            CLIPCollator(processor)([row, other])
    with pytest.raises(ShardsmithError, match="takes the model's AutoProcessor"):
        CLIPCollator(processor.tokenizer)
