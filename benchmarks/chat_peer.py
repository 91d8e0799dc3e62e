"""The usual way to token ids and labels: `datasets.map` with the model's real processor, on two cores.

It keeps what Shardsmith stores, and no pixel tensors.
"""

import sys
from pathlib import Path

import datasets
import torch
from PIL import Image
from transformers import AutoProcessor

corpus, model, template, out = map(Path, sys.argv[1:])
torch.set_num_threads(1)
processor, marked = AutoProcessor.from_pretrained(model), template.read_text("utf-8")


def tokenized(row: dict) -> dict:
    path, messages = corpus / row["image"], []
    for turn in row["conversations"]:
        before, tag, text = turn["value"].rpartition("<image>")
        parts = [{"type": "text", "text": before}] * bool(before)
        parts += [{"type": "image", "image": Image.open(path)}] if tag else []
        role = "user" if turn["from"] == "human" else "assistant"
        messages.append({"role": role, "content": [*parts, {"type": "text", "text": text}]})
    made = processor.apply_chat_template(
        messages,
        marked,
        tokenize=True,
        return_dict=True,
        return_assistant_tokens_mask=True,
        return_tensors="np",
    )
    ids, mask = made["input_ids"][0].tolist(), made["assistant_masks"][0]
    labels = [one if is_trained else -100 for one, is_trained in zip(ids, mask, strict=True)]
    return {"image": path.read_bytes(), "input_ids": ids, "labels": labels, "length": len(ids)}


datasets.disable_progress_bars()
rows = datasets.load_dataset("json", data_files=str(corpus / "dataset.json"), cache_dir=str(out / "cache"))
# A fingerprint of its own spares it from hashing the tokenizer.
rows["train"].map(tokenized, num_proc=2, new_fingerprint="tokenized").to_parquet(out / "train.parquet")
