"""Trains a toy model on a mix with the stock Trainer, and notes each batch. As a script, it is one rank."""

import json
import sys
from pathlib import Path

import torch
import transformers

from shardsmith import Mix


class Toy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.zeros(())), []

    def forward(self, drawn):
        self.batches.append(drawn.tolist())
        return {"loss": (self.weight - 1).square()}


class Noted:
    """A transform that gives the row's number and a random one, and leaves a line for each call."""

    def __init__(self, log):
        self.log = log

    def __call__(self, row, rng):
        with self.log.open("a") as log:
            print(row["key"], file=log)
        return {"drawn": [int(row["key"][1:]), int(rng.integers(1000))]}


def drawn(rows):
    return {"drawn": torch.tensor([row["drawn"] for row in rows])}


def mix_of(source, folder, seed=0):
    return Mix(source, 50, seed, Noted(Path(folder, "decoded.txt")))


def train(dataset, folder, resume=None, kind="", **options):
    """The batches of this process."""
    defaults = {"num_train_epochs": 3, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    quiet = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "save_steps": 4}
    settings = getattr(transformers, f"{kind}TrainingArguments")(str(folder), **defaults | quiet | options)
    trainer = getattr(transformers, f"{kind}Trainer")(model := Toy(), settings, drawn, dataset)
    trainer.train(resume and f"{folder}/checkpoint-{resume}")
    return model.batches


if __name__ == "__main__":
    source, folder = sys.argv[1:]
    runs = {}
    for name, budget in {"fixed": {}, "by length": {"max_batch_length": 8, "length": "duration"}}.items():
        for resume in (None, 8):
            dataset = mix_of(source, folder).dataset(**budget)
            runs[f"{name} from {resume}"] = train(
                dataset, Path(folder, name), resume, dataloader_num_workers=2
            )
            torch.distributed.barrier()
    Path(folder, f"{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))
    torch.distributed.destroy_process_group()
