"""The guarantees, on the arithmetic alone, for sources of any shape."""

import hashlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardsmith.dataset.permutation import hashed, permuted
from shardsmith.training.order import Order, Shape, apportion

HUGE_ROW = 1 << 27


def in_blocks(block_rows, row_bytes):
    return Shape(sum(block_rows), row_bytes, np.array(block_rows))


# Rows so large that even a source of one row is read by lane, and others that give windows of many blocks.
shapes = st.one_of(
    st.integers(1, 300).map(Shape),
    st.builds(in_blocks, st.lists(st.integers(1, 40), min_size=1, max_size=40), st.just(HUGE_ROW)),
    st.builds(in_blocks, st.lists(st.integers(1, 5), min_size=100, max_size=200), st.just(700_000)),
)
sources = st.lists(st.tuples(shapes, st.integers(1, 20)), min_size=1, max_size=5)
weights = st.lists(st.integers(1, 20), min_size=1, max_size=5)
seeds = st.integers(-(2**70), 2**70)


def order_of(weighted, seed, batch, steps):
    total = sum(weight for _, weight in weighted)
    shares = [Fraction(weight, total) for _, weight in weighted]
    return Order([shape for shape, _ in weighted], shares, seed, batch, steps), shares


def draws_of(order, steps, slots):
    return order.draws(np.add.outer(np.array(steps) * order.global_batch, slots).ravel())


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_a_permutation_is_one(size, key):
    assert sorted(permuted(np.arange(size), size, np.full(size, key, np.uint64))) == list(range(size))


def test_small_permutations_are_equally_likely():
    keys = np.repeat(hashed(1, np.arange(24_000)), 4)
    orders = permuted(np.tile(np.arange(4), 24_000), 4, keys).reshape(-1, 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and counts.min() > 880 and counts.max() < 1120


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=12), st.integers(12, 10**6))
def test_counts_are_rounded_shares_and_never_zero(weights, total):
    exact = [Fraction(weight * total, sum(weights)) for weight in weights]
    counts = apportion([value / total for value in exact], total)
    assert sum(counts) == total and min(counts) >= 1
    starved = sum(value < 1 for value in exact)
    assert all(abs(count - value) < 1 + starved for count, value in zip(counts, exact, strict=True))


@given(weights, seeds, st.integers(1, 96), st.integers(100, 3000), st.integers(0, 10**6))
def test_each_source_has_its_share_of_every_epoch(weights, seed, batch, size, epoch):
    weighted = [(Shape(50), weight) for weight in weights]
    steps = -(-size // batch)
    order, shares = order_of(weighted, seed, batch, steps)
    drawn = draws_of(order, range(epoch * steps, (epoch + 1) * steps), range(batch)).sources
    counts = np.bincount(drawn, minlength=len(shares)).tolist()
    assert counts == order.epoch_counts()
    assert all(abs(count - share * len(drawn)) < 1 for count, share in zip(counts, shares, strict=True))


@pytest.mark.parametrize("epoch", [0, 3])
def test_an_epoch_longer_than_the_table_keeps_its_shares(epoch):
    order, shares = order_of([(Shape(10**7), 700), (Shape(50), 299), (Shape(9), 1)], 0, 300, 500)
    counts = np.bincount(draws_of(order, range(epoch * 500, (epoch + 1) * 500), range(300)).sources)
    assert np.abs(counts / 150_000 - np.array(shares, float)).max() < 0.001


@given(weights, seeds, st.sampled_from([1, 2, 3, 5, 8, 16]), st.integers(1, 12), st.integers(10, 60))
def test_every_rank_sees_every_source_that_is_drawn_twice_a_rank(weights, seed, ranks, each, steps):
    weighted = [(Shape(6), weight) for weight in weights]
    order, _ = order_of(weighted, seed, ranks * each, steps)
    due = {at for at, count in enumerate(order.epoch_counts()) if count >= 2 * ranks}
    for rank in range(ranks):
        slots = range(rank * each, (rank + 1) * each)
        seen = set(draws_of(order, range(steps, 2 * steps), slots).sources.tolist())
        assert seen >= due and set(order.unseen_sources(slots)) == set(range(len(weighted))) - seen


@given(sources, seeds, st.integers(1, 40), st.integers(5, 12))
def test_no_row_is_drawn_again_before_all_others_are_as_often(weighted, seed, batch, steps):
    order, _ = order_of(weighted, seed, batch, steps)
    draws = draws_of(order, range(max(2 * steps, 600 // batch)), range(batch))
    for source, (shape, _) in enumerate(weighted):
        rows = draws.rows[draws.sources == source].tolist()
        for start in range(0, len(rows), shape.rows):
            one_pass = rows[start : start + shape.rows]
            assert len(set(one_pass)) == len(one_pass) and 0 <= min(one_pass) <= max(one_pass) < shape.rows


@settings(max_examples=12)
@given(sources, seeds, st.sampled_from([1, 2, 4, 8]), st.integers(1, 6), st.integers(0, 10**12))
def test_a_slot_holds_the_same_sample_whoever_asks(weighted, seed, ranks, workers, first):
    whole = draws_of(order_of(weighted, seed, 24, 7)[0], range(first, first + 6), range(24))
    order, _ = order_of(weighted, seed, 24, 7)
    for rank in range(ranks):
        slots = range(rank * 24 // ranks, (rank + 1) * 24 // ranks)
        part = draws_of(order, range(first + rank % workers, first + 6, workers), slots)
        at = part.positions - first * 24
        assert (whole.sources[at] == part.sources).all() and (whole.rows[at] == part.rows).all()


@pytest.mark.parametrize("shape", [Shape(640), in_blocks([10] * 64, HUGE_ROW)])
def test_each_seed_pass_and_source_has_an_order_of_its_own(shape):
    orders = []
    for seed in (0, 1):
        draws = draws_of(order_of([(shape, 1), (shape, 1)], seed, 64, 20)[0], range(40), range(64))
        orders += [rows for source in (0, 1) for rows in draws.rows[draws.sources == source].reshape(2, 640)]
    assert all((one == other).mean() < 0.05 for at, one in enumerate(orders) for other in orders[:at])


def test_each_batch_is_near_the_shares():
    order, _ = order_of([(Shape(99), 5), (Shape(99), 2), (Shape(99), 1)], 0, 64, 1000)
    batches = draws_of(order, range(1000), range(64)).sources.reshape(1000, 64)
    assert np.abs((batches == 0).sum(axis=1) - 40).max() <= 4


@pytest.mark.parametrize(("ranks", "workers", "most"), [(8, 4, 1.05), (2, 2, 1.05), (8, 6, 3.1)])
def test_few_workers_read_the_same_block(ranks, workers, most):
    order, _ = order_of([(in_blocks([64] * 1000, 64_000), 1)], 0, 64, 1000)
    each = 64 // ranks
    parts = [
        (range(w, 1000, workers), range(r * each, (r + 1) * each))
        for r in range(ranks)
        for w in range(workers)
    ]
    assert sum(len(np.unique(draws_of(order, *part).rows // 64)) for part in parts) <= most * 1000


def test_the_order_of_version_1_never_changes():
    """Stored checkpoints count on it. Do not update these digests: add a version."""
    weighted = [
        (Shape(10**9 + 7), 5),
        (Shape(6), 1),
        (in_blocks([64, 17, 128] * 500, 30_000), 9),
        (in_blocks([1024] * 40, 50), 3),
        (in_blocks([7] * 9, 100), 2),
    ]
    digests = []
    for batch, steps in [(1, 1000), (64, 1562), (2400, 41), (300, 10**6)]:
        draws = draws_of(order_of(weighted, 7, batch, steps)[0], range(0, 10**7, 10**7 // 23), range(batch))
        digests.append(
            hashlib.sha256(str([draws.sources.tolist(), draws.rows.tolist()]).encode()).hexdigest()[:12]
        )
    assert digests == ["c34f14a59d88", "0370b0940c17", "f262af1b2ac8", "1780c39acb49"]
