"""Builds a dataset straight from samples, to test a format apart from any corpus."""

from datasets import Features

import shardsmith
from shardsmith import Builder, Record
from shardsmith.building.chain import Chain
from shardsmith.building.steps import Step


def build_rows(out, features, splits, **options):
    """`splits` maps a name to its rows. A row's `key` is optional."""

    class Rows(Builder):
        def columns(self):
            return features

        def splits(self):
            return list(splits)

        def records(self, split):
            for row in splits[split]:
                yield Record(row.get("key", ""), {name: row[name] for name in features})

    return shardsmith.build(out.parent, out, builder=Rows, **{"num_proc": 1, **options})


def chain_of(processor, features):
    return Chain([Step("step", processor, features, is_last=True)], Features(), processor.limits, False)
