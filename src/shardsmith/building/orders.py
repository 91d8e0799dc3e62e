"""What a worker is told to do, and how it does it."""

import pickle
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..formats.receipts import Receipt
from ..storage.paths import using_storage_options
from ..workers.pool import Link
from .blocks import Block, Outcome, Run
from .plan import PlannedShard
from .shards import Tools, build_shard


@dataclass(frozen=True)
class Begin:
    """Build this shard. The orders up to `End` say where its blocks come from. The reply is None."""

    shard: PlannedShard
    folder: Path


@dataclass(frozen=True)
class Encode:
    """Encode a run: into the shard in hand, or into `file` for later. The reply is its `Outcome`."""

    run: Run
    file: Path | None = None


@dataclass(frozen=True)
class Append:
    """Add a run that lies encoded in `file` to the shard in hand. The reply is None."""

    file: Path


class End:
    """The shard in hand is complete. The reply is its receipt."""


Order = Begin | Encode | Append | End


def obey(tools: Tools, order: Begin | Encode, link: Link) -> Receipt | Outcome:
    tools.chain.start()
    link.report()
    with using_storage_options(tools.chain.storage_options):
        if isinstance(order, Encode):
            return _encode_to_file(tools, order, link)
        order.folder.mkdir()
        try:
            return build_shard(tools, order.shard, _blocks_as_ordered(tools, link), order.folder)
        finally:
            shutil.rmtree(order.folder, ignore_errors=True)


def _blocks_as_ordered(tools: Tools, link: Link) -> Iterator[Block | Outcome]:
    reply = None
    while not isinstance(order := link.ask(reply), End):
        link.report()
        if isinstance(order, Append):
            yield from _read_back(order.file)
            reply = None
        elif order.file:
            reply = _encode_to_file(tools, order, link)
        else:
            for reply in order.run.encode(tools.chain, tools.format, link.report):
                yield reply
    link.report()


def _encode_to_file(tools: Tools, order: Encode, link: Link) -> Outcome:
    assert order.file
    # Files are written over: making and deleting one for each run would cost more than the copying.
    order.file.touch()
    with open(order.file, "r+b") as file:
        for item in order.run.encode(tools.chain, tools.format, link.report):
            pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
    assert isinstance(item, Outcome)
    return item


def _read_back(path: Path) -> Iterator[Block | Outcome]:
    with open(path, "rb") as file:
        while not isinstance(item := pickle.load(file), Outcome):
            yield item
    yield item
