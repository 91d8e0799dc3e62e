"""Cutting small files, and running their parts as a build's workers do."""

import multiprocessing
import sys
from unittest import mock

from shardsmith import Reject, ShardsmithError
from shardsmith.corpus import spans

ONE_PASS = sys.maxsize


def parts_of_size(size):
    return mock.patch.multiple(spans, _SMALLEST=size, _LARGEST=size)


def comparable(rows):
    """A list that can be compared. It ends with the error that ended the rows, if any."""
    found = []
    try:
        for row in rows:
            found.append((row.reason, row.detail, row.key, row.source) if isinstance(row, Reject) else row)
    except ShardsmithError as error:
        found.append(str(error))
    return found


def in_workers(rows):
    """Runs the parts from the last to the first, each in a fresh forked process."""
    assert not rows.is_begun
    done = [_forked(part) for part in reversed(list(rows.parts))][::-1]
    rows.finish([result for _, result in done])
    return [row for found, _ in done for row in found]


def _forked(part):
    def run():
        found, rows = [], iter(part())
        try:
            while True:
                found.append(next(rows))
        except StopIteration as stop:
            sender.send((found, stop.value))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    (worker := multiprocessing.get_context("fork").Process(target=run)).start()
    sender.close()
    with receiver:
        done = receiver.recv()
    worker.join()
    return done
