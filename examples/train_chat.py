"""Fine-tunes a vision-language model with the stock Trainer.

shardsmith build SOURCE OUT --model MODEL
python examples/train_chat.py OUT MODEL STEPS LEARNING_RATE
"""

import sys

from transformers import AutoModelForImageTextToText, AutoProcessor, Trainer, TrainingArguments

import shardsmith
from shardsmith.collators import ChatCollator

out, name, steps, rate = sys.argv[1:]
rows, collator = shardsmith.read(out, "train"), ChatCollator(AutoProcessor.from_pretrained(name))
settings = TrainingArguments("chat-run", max_steps=int(steps), learning_rate=float(rate), report_to=[])
settings.per_device_train_batch_size = settings.per_device_eval_batch_size = 2
settings.remove_unused_columns = False  # The collator needs the images and videos.
trainer = Trainer(AutoModelForImageTextToText.from_pretrained(name), settings, collator, rows)
before = trainer.evaluate(rows)["eval_loss"]
trainer.train()
print(f"The loss on train went from {before:.2f} to {trainer.evaluate(rows)['eval_loss']:.2f}.")
