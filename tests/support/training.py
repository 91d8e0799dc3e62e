"""A Lightning model that writes down what it is given. As a script, it trains on two ranks."""

import gc
import hashlib
import json
import sys
from contextlib import suppress
from pathlib import Path

import lightning.pytorch
import torch

from shardsmith.lightning import MixDataModule

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def recorder(package=lightning.pytorch):
    class Recorder(package.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer = torch.nn.Linear(3, 1)
            self.trained, self.evaluated = [], []

        def training_step(self, batch):
            pixels = [hashlib.sha256(image.numpy()).hexdigest()[:8] for image in batch["img"]]
            samples = list(map(" ".join, zip(batch["source"], batch["key"], pixels, strict=True)))
            self.trained.append([self.global_step, samples])
            return self.layer(batch["img"].mean((2, 3))).square().mean()

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            self.evaluated += [[dataloader_idx, at] for at in batch["idx"].tolist()]
            # This would hang if one rank had more steps than the other.
            self.all_gather(torch.ones(1))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Recorder()


class Curious(lightning.Callback):
    """Asks for a loader before the Trainer does and after, as schedulers and image loggers do."""

    def on_fit_start(self, trainer, _):
        assert len(trainer.datamodule.train_dataloader()) == 3 and trainer.estimated_stepping_batches

    def on_train_batch_end(self, trainer, *_):
        next(iter(trainer.datamodule.train_dataloader()))


class Crash(Exception):
    pass


class Witness(lightning.Callback):
    """Writes down what its rank saw. The run `crashed` dies at step 9."""

    def __init__(self, folder, run):
        self.folder, self.run = folder, run

    def on_train_batch_start(self, trainer, model, *_):
        if self.run == "crashed" and trainer.global_step == 9:
            self.on_train_end(trainer, model)
            trainer.strategy.barrier()
            raise Crash

    def on_train_end(self, trainer, model):
        seen = {
            "trained": model.trained,
            "evaluated": model.evaluated,
            "weights": model.layer.weight.tolist(),
        }
        (self.folder / f"{self.run}-{trainer.global_rank}.json").write_text(json.dumps(seen))


def fit(folder, run, workers, checkpoint=None):
    """An epoch has 6 steps, and a checkpoint is saved at step 8."""
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder / run, "{step}", every_n_train_steps=8)
    # Each run gets two new processes. Forked ones need not import torch again.
    trainer = lightning.Trainer(
        strategy="ddp_fork",
        devices=2,
        max_epochs=3,
        num_sanity_val_steps=0,
        callbacks=[saving, Witness(folder, run)],
        **QUIET,
    )
    data = MixDataModule("people", folder / "config.yaml", epoch_size=48, num_workers=workers)
    trainer.fit(recorder(), datamodule=data, ckpt_path=checkpoint)


if __name__ == "__main__":
    # Or the collector of each forked rank and worker would walk, and so copy, all that was imported.
    gc.freeze()
    folder = Path(sys.argv[1])
    fit(folder, "unbroken", workers=0)
    with suppress(torch.multiprocessing.ProcessRaisedException):
        fit(folder, "crashed", workers=2)
    fit(folder, "resumed", workers=1, checkpoint=folder / "crashed/step=8.ckpt")
