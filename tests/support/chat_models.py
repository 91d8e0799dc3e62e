"""Chat models' processors as local folders. Each is made once, since a tokenizer takes a second to load."""

import json
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from shardsmith.corpus import Conversation
from support.needs import need
from support.peers import transformers

QWEN_TEMPLATES = {"qwen2.5-vl": "qwen2_5_vl", "qwen3-vl": "qwen3_vl"}
SMOLVLM, SMOLLM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
_FOLDER = tempfile.TemporaryDirectory(prefix="chat-models-")


def trl_template(name):
    """Without importing TRL."""
    need("trl")
    return (Path(find_spec("trl").origin).parent / f"chat_templates/{name}.jinja").read_text("utf-8")


@cache
def qwen(real_data, name):
    """The published processor of `qwen2.5-vl` or `qwen3-vl`, with its chat template."""
    template = trl_template(QWEN_TEMPLATES[name])
    (folder := Path(_FOLDER.name, name)).mkdir()
    for file in (real_data / "qwen-processors" / name).iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(template, "utf-8")
    return folder


@cache
def from_hub(name):
    """Without its weights."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.jinja"]))


@cache
def real_processor(folder):
    """Shared, so no test may change it."""
    return transformers.AutoProcessor.from_pretrained(folder)


def changed(folder, copy, file, **settings):
    """A copy of a model's folder, with other settings in one JSON file."""
    shutil.copytree(folder, copy, symlinks=True, dirs_exist_ok=True)
    before = json.loads((folder / file).read_text("utf-8")) if (folder / file).exists() else {}
    (copy / file).unlink(missing_ok=True)
    (copy / file).write_text(json.dumps(before | settings), "utf-8")
    return copy


def tiny_qwen3_vl():
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    rope = {"rope_type": "default", "mrope_section": [4, 2, 2], "rope_theta": 1e4}
    text = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}
    vision = {"depth": 1, "num_heads": 1, "out_hidden_size": 16, "deepstack_visual_indexes": [0]}
    config = transformers.Qwen3VLConfig(
        text_config=sizes | text | {"rope_parameters": rope}, vision_config=sizes | vision
    )
    return transformers.Qwen3VLForConditionalGeneration(config)


def real_inputs(processor, row, **options):
    """What the real processor makes of a stored row, by its own `apply_chat_template`."""
    conversation = Conversation.of(row)
    images, videos = iter(row["images"]), iter(row["videos"])
    for part in (part for message in conversation.messages for part in message["content"]):
        if part["type"] != "text":
            part[part["type"]] = next(images) if part["type"] == "image" else next(videos)["frames"]
    options |= {"tools": conversation.tools, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    if not hasattr(processor, "tokenizer"):
        texts = zip(conversation.messages, row["messages"], strict=True)
        return processor.apply_chat_template(
            [one | {"content": its["content"]} for one, its in texts], **options
        )
    if row["videos"]:
        # As a reader of a file at a million frames a second would describe them.
        metadata = [
            {
                "fps": 1e6,
                "frames_indices": [round(time * 1e6) for time in video["timestamps"]],
                "total_num_frames": round(len(video["frames"]) / video["fps"] * 1e6),
            }
            for video in row["videos"]
        ]
        options["processor_kwargs"] = {"video_metadata": metadata, "do_sample_frames": False}
    return processor.apply_chat_template(conversation.messages, **options)
