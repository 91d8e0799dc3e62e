"""The way of NeMo's Qwen2-VL conversion script: `python vision_language_peer.py CORPUS OUT`.

One process fetches each image and video with qwen-vl-utils, and `webdataset` writes their pickled pixels.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from qwen_vl_utils import fetch_image, fetch_video
from webdataset import ShardWriter


def convert(corpus: Path, out: Path) -> None:
    out.mkdir()
    with ShardWriter(str(out / "pretrain-%d.tar"), maxcount=10_000) as writer:
        for row in json.loads((corpus / "dataset.json").read_text("utf-8")):
            images, videos = [], []
            if "image" in row:
                images.append(np.array(fetch_image({"image": str(corpus / row["image"])})))
            if "video" in row:
                videos.append([frame.numpy() for frame in fetch_video({"video": str(corpus / row["video"])})])
            writer.write(
                {
                    "__key__": row["id"],
                    "jpgs": pickle.dumps(images),
                    "videos": pickle.dumps(videos),
                    "json": json.dumps(row["conversations"]).encode(),
                }
            )


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
