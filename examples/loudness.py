"""A processor that measures each clip's loudness, and leaves out the quiet ones."""

from typing import Any

import numpy as np
from datasets import Features, Value

from shardsmith import Filtered, Option, Processor, Record
from shardsmith.media import samples_of


class Loudness(Processor):
    min_decibels = Option(-60.0, "Leave out clips quieter than this.")

    def features(self, columns: Features) -> Features:
        return Features({"text": columns["text"], "decibels": Value("float32")})

    def process(self, record: Record) -> dict[str, Any]:
        # It raises Reject for a bad file.
        samples, _ = samples_of(record.fields["audio"])
        decibels = 10 * np.log10(np.mean(samples**2) + 1e-12)
        if decibels < self.min_decibels:
            raise Filtered("too_quiet")
        return {"text": record.fields["text"], "decibels": float(decibels)}
