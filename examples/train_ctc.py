"""Fine-tunes wav2vec2, or another CTC model, with the stock Trainer and the dataset's own vocabulary.

shardsmith build SOURCE OUT --processor transformers --model facebook/wav2vec2-base-960h --vocabulary new
python examples/train_ctc.py OUT facebook/wav2vec2-base-960h
"""

import argparse

from transformers import AutoModelForCTC, AutoProcessor, Trainer, TrainingArguments, set_seed

import shardsmith
from shardsmith.collators import CTCCollator


def main(out: str, checkpoint: str, steps: int = 30, rate: float = 1e-4) -> tuple[float, float]:
    set_seed(0)
    rows, processor = shardsmith.read(out, "train"), AutoProcessor.from_pretrained(f"{out}/processor")
    model = AutoModelForCTC.from_pretrained(
        checkpoint,
        vocab_size=len(processor.tokenizer),
        pad_token_id=processor.tokenizer.pad_token_id,  # CTC's blank
        ctc_loss_reduction="mean",
        ignore_mismatched_sizes=True,  # A checkpoint's own head is for another vocabulary.
    )
    if hasattr(model, "freeze_feature_encoder"):
        model.freeze_feature_encoder()
    trainer = Trainer(
        model,
        TrainingArguments(
            "ctc-run", max_steps=steps, learning_rate=rate, per_device_train_batch_size=4, report_to=[]
        ),
        data_collator=CTCCollator(processor),
        train_dataset=rows,
        processing_class=processor,  # Saved with each checkpoint.
    )
    before = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    after = trainer.evaluate(rows)["eval_loss"]
    print(f"The loss on train went from {before:.2f} to {after:.2f}.")
    return before, after


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("checkpoint")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rate", type=float, default=1e-4)
    main(**vars(parser.parse_args()))
