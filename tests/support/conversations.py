"""Small corpora of conversations."""

import io
import json
import random

from PIL import Image


def picture(seed=0, size=(64, 48), encoding="PNG"):
    content = io.BytesIO()
    Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3)).save(content, encoding)
    return content.getvalue()


def chat(question="Hello", **fields):
    return {
        "conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": "Yes"}],
        **fields,
    }


def save_rows(path, rows):
    """As JSON Lines. A row that is text is written as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows), "utf-8")
    return path
