"""Run by LLaMA-Factory's own interpreter: prints, as a last line of JSON, what it makes of each job."""

import json
import os
import sys
import tempfile

from llamafactory.data import (
    PairwiseDataCollatorWithPadding,
    SFTDataCollatorWith4DAttentionMask,
    get_dataset,
    get_template_and_fix_tokenizer,
)
from llamafactory.data.loader import _get_merged_dataset
from llamafactory.hparams import DataArguments, ModelArguments
from llamafactory.model import load_tokenizer
from transformers import Seq2SeqTrainingArguments


def load(model, loaded, *, out, cwd, template, stage="sft", dataset="train", clips_only=False):
    os.chdir(cwd)
    data = DataArguments(dataset=dataset, dataset_dir=out, template=template, cutoff_len=20_000)
    training = Seq2SeqTrainingArguments(tempfile.gettempdir(), use_cpu=True, report_to=[])
    template, tokenizer = get_template_and_fix_tokenizer(loaded["tokenizer"], data), loaded["tokenizer"]
    if clips_only:
        # No audio model's files are at hand, so the clips go only through its loader and its decoder.
        rows = _get_merged_dataset(data.dataset, model, data, training, stage)
        clips = [clip for row in rows for clip in row["_audios"]]
        return list(map(len, template.mm_plugin._regularize_audios(clips, 16_000)["audios"]))
    rows = list(get_dataset(template, model, data, training, stage, **loaded)["train_dataset"])

    def text(ids):
        return tokenizer.decode([token for token in ids if token >= 0])

    texts = [{name: text(row[name]) for name in row if name.endswith(("ids", "labels"))} for row in rows]
    kind = SFTDataCollatorWith4DAttentionMask if stage == "sft" else PairwiseDataCollatorWithPadding
    batch = kind(template=template, **loaded)(rows[:8])
    grids = {name: batch[name].tolist() for name in batch if name.endswith("grid_thw")}
    shapes = {name: list(batch[name].shape) for name in batch if name.startswith("pixel")}
    return {"rows": texts, **grids, **shapes}


if __name__ == "__main__":
    arguments = ModelArguments(model_name_or_path=sys.argv[1])
    tokenizer_module, jobs = load_tokenizer(arguments), json.loads(sys.argv[2])
    print(json.dumps({name: load(arguments, tokenizer_module, **job) for name, job in jobs.items()}))
