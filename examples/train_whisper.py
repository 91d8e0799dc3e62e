"""Fine-tunes Whisper with the stock Seq2SeqTrainer, on clips or on windows with timestamps and prompts.

shardsmith build SOURCE OUT --model openai/whisper-tiny
python examples/train_whisper.py OUT openai/whisper-tiny
"""

import argparse

from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration

import shardsmith
from shardsmith.collators import WhisperCollator


def main(out: str, checkpoint: str, steps: int = 30, rate: float = 5e-5) -> tuple[float, float]:
    rows = shardsmith.read(out, "train")
    trainer = Seq2SeqTrainer(
        WhisperForConditionalGeneration.from_pretrained(checkpoint),
        Seq2SeqTrainingArguments(
            "whisper-run", max_steps=steps, learning_rate=rate, per_device_train_batch_size=4, report_to=[]
        ),
        data_collator=WhisperCollator(),
        train_dataset=rows,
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
    parser.add_argument("--rate", type=float, default=5e-5)
    main(**vars(parser.parse_args()))
