"""Tells a tar of samples from a tarred corpus, by its own name and those of its members.

A sample's members share a key, as `1.jpg` and `1.txt` do. A corpus has lists, which describe many files.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..corpus.tar_values import member_kind
from ..corpus.tars import key_and_suffix
from ..dataset.account import MEDIA
from ..errors import ShardsmithError
from ..storage.archives import stem_of
from ..storage.tar import stream_tar
from .inventory import kind_of

_PEEKED_MEMBERS = 500
# As in shard-000123, but not train-clean-100, S0002 or a date.
_SHARD_NUMBER = re.compile(r"(\A|[-_.])(0\d{2,}|\d{5,6})\Z|\A\d+\Z")
_TABLE = re.compile(r"(csv|tsv|jsonl|parquet|arrow|xlsx|scp|stm|tar|tgz|zip)(\.gz)?\Z")
_FEW_FILES = 10


def is_named_as_shard(tar: Path) -> bool:
    return bool(_SHARD_NUMBER.search(stem_of(tar.name)))


def surely_holds_samples(tar: Path) -> bool:
    """Nothing is unpacked for this."""
    if not Members(islice(_paths_in(tar), _PEEKED_MEMBERS), tar).are_surely_samples:
        return False
    # A corpus's list may come last.
    return is_named_as_shard(tar) or Members(_paths_in(tar), tar).are_surely_samples


def _paths_in(tar: Path) -> Iterator[str]:
    # Whoever reads it next names the damage.
    with suppress(ShardsmithError):
        yield from (path for path, _ in stream_tar(tar))


class Members:
    def __init__(self, paths: Iterable[str], tar: Path) -> None:
        by_key: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            if (named := key_and_suffix(path)) and kind_of(path.rpartition("/")[2]):
                by_key[named[0]].add(named[1])
        samples = {key: its for key, its in by_key.items() if any(map(_is_media, its))}
        self.has_media, self.has_list = bool(samples), _has_list(by_key, samples)
        keys = samples or by_key
        # Such members as .xml and .lab mean nothing to WebDataset, and do to other builders.
        pairs = sum(len([one for one in its if not samples or member_kind(one)]) > 1 for its in keys.values())
        are_paired, is_flat = 2 * pairs > len(keys), len(set(map(_folder_of, keys))) <= 1
        self.may_be_samples = are_paired or (is_flat and bool(samples or not self.has_list))
        # A corpus is tarred as a folder, and a shard as bare files.
        is_shard = is_named_as_shard(tar) or not any(map(_folder_of, by_key))
        if self.has_list:
            self.are_surely_samples = are_paired and is_shard
        else:
            self.are_surely_samples = are_paired or is_named_as_shard(tar) or (is_flat and not samples)
        self.are_surely_samples &= bool(by_key)


def _has_list(by_key: dict[str, set[str]], samples: dict[str, set[str]]) -> bool:
    if samples:
        usual, folders = set[str]().union(*samples.values()), set(map(_folder_of, samples))
        others = ((key, its) for key, its in by_key.items() if key not in samples)
        return any(its.isdisjoint(usual) or _folder_of(key) not in folders for key, its in others)
    lone = [(key, suffix) for key, its in by_key.items() if len(its) == 1 for suffix in its]
    named = [suffix for key, suffix in lone if not key.rpartition("/")[2].isdigit()]
    return any(_TABLE.match(suffix) for _, suffix in lone) or ("json" in named and len(by_key) < _FEW_FILES)


def _is_media(suffix: str) -> bool:
    return kind_of(f"x.{suffix}") == MEDIA


def _folder_of(key: str) -> str:
    return key.rpartition("/")[0]
