"""Trains a toy keypoint model on made-up HSMR tars, stops in mid-epoch, resumes, and evaluates.

python examples/lightning_people.py FOLDER
"""

import io
import pickle
import sys
import tarfile
from pathlib import Path

import lightning
import numpy as np
import torch
from PIL import Image, ImageDraw

from shardsmith.lightning import MixDataModule


def made_up_person(rng):
    """A JPEG of a white dot, and the person whose keypoints are all on it."""
    x, y = rng.uniform(30, 66, 2)
    image = Image.new("RGB", (96, 96))
    ImageDraw.Draw(image).circle((x, y), 8, "white")
    image.save(file := io.BytesIO(), "JPEG")
    person = {"keypoints_2d": np.tile([x, y, 1], (44, 1)), "keypoints_3d": np.zeros((44, 4))}
    person |= {"center": np.array([48, 48]), "scale": np.array([0.4, 0.4])}
    for side in ("orig", "flip"):
        person |= {f"{side}_poses": np.zeros(46), f"{side}_betas": np.zeros(10), f"{side}_pve_max": 0.01}
    return file.getvalue(), person


def write_corpus(folder):
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name in ("studio-0", "studio-1", "street-0"):
        with tarfile.open(folder / f"{name}.tar", "w") as tar:
            for number in range(30):
                jpeg, person = made_up_person(rng)
                for suffix, content in (("jpg", jpeg), ("data.pyd", pickle.dumps([person]))):
                    header = tarfile.TarInfo(f"{name}/{number}.{suffix}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))
    jpegs, people = zip(*(made_up_person(rng) for _ in range(10)), strict=True)
    names = [f"{number}.jpg" for number in range(10)]
    for name, jpeg in zip(names, jpegs, strict=True):
        (folder / "images" / name).write_bytes(jpeg)
    keypoints = [person["keypoints_2d"][:25] for person in people]
    boxes = {"center": np.full((10, 2), 48), "scale": np.full(10, 60)}
    np.savez(folder / "dots.npz", imgname=names, body_keypoints_2d=keypoints, **boxes)


def configuration(folder):
    evaluation = {"dataset_file": f"{folder}/dots.npz", "img_root": f"{folder}/images", "kp_list": [0]}
    return {
        "train": {
            "shared_ds_opt": {"SUPPRESS_KP_CONF_THRESH": 0.3, "FILTER_NUM_KP": 4},
            "datasets": [
                {"name": "STUDIO", "weight": 3, "item": {"urls": f"{folder}/studio-{{0..1}}.tar"}},
                {"name": "STREET", "weight": 1, "item": {"urls": f"{folder}/street-0.tar"}},
            ],
            "dataloader": {"batch_size": 16, "num_workers": 0},
        },
        "eval": {"datasets": [{"name": "DOTS", "item": evaluation}], "dataloader": {"batch_size": 4}},
        "policy": {"img_patch_size": 16, "img_mean": [0, 0, 0], "img_std": [1, 1, 1]},
        "augm": {"SCALE_FACTOR": 0.1, "EXTREME_CROP_AUG_RATE": 0},
    }


class Keypoints(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3 * 16 * 16, 2)

    def error(self, images, keypoints):
        return (self.layer(images.flatten(1))[:, None] - keypoints[..., :2]).abs().mean()

    def training_step(self, batch):
        return self.error(batch["img"], batch["keypoints_2d"])

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        loader = list(self.trainer.test_dataloaders.values())[dataloader_idx]
        error = self.error(batch["img_patch"], batch["keypoints_2d"][:, loader.kp_list])
        self.log(f"{loader.name}/error", error, batch_size=len(batch["idx"]), add_dataloader_idx=False)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.003)


def main(folder):
    write_corpus(folder)
    quiet = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
    }
    lightning.seed_everything(0)
    first = lightning.Trainer(max_steps=25, limit_val_batches=0, **quiet)
    first.fit(Keypoints(), datamodule=MixDataModule("dots", configuration(folder), epoch_size=320))
    first.save_checkpoint(folder / "stopped.ckpt")

    model, data = Keypoints(), MixDataModule("dots", configuration(folder), epoch_size=320)
    second = lightning.Trainer(max_epochs=4, limit_val_batches=0, **quiet)
    second.fit(model, datamodule=data, ckpt_path=folder / "stopped.ckpt")
    (scores,) = second.test(model, datamodule=data, verbose=False)
    print(f"Stopped at step {first.global_step}, and went on to step {second.global_step}.")
    print(f"Error on DOTS, in widths of the crop: {scores['DOTS/error']:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
