"""`shardsmith.Mix`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import ShardsmithError, UsageError, logger
from .batching import Batching
from .by_length import LengthBatches
from .checkpoint import Cursor, whole_number
from .columns import merge_classes, warn_of_differences
from .feed import Feed
from .sources import as_sources, open_source

if TYPE_CHECKING:
    from .loader import MixLoader
    from .trainer import MixDataset

DEFAULT_BATCH_SIZE = 32


class Mix:
    """Draws samples from several sources by weight, in an order that depends only on the settings.

    A source is `(place, weight)`, a place alone, or a dict of `path`, `weight`, `name`, `split` and
    `storage_options`. A place is a built dataset, or other people's tars: a file, folder, glob, brace
    pattern or list, local or a URL. `epoch_size` counts the samples of all ranks together.

    `transform(sample)` runs with the global generators of Python, NumPy and torch seeded from the sample's
    position. If it has a parameter `rng`, it is also given a NumPy generator that is.

    With `merge_labels`, the sources' classes are numbered together by name, as `class_names` lists them.
    """

    def __init__(
        self,
        sources: Any,
        epoch_size: int = 100_000,
        seed: int = 0,
        transform: Callable[..., Any] | None = None,
        decode: bool = True,
        *,
        merge_labels: bool = False,
    ) -> None:
        listed = as_sources(sources)
        epoch_size = whole_number("epoch_size", epoch_size, len(listed))
        seed = whole_number("seed", seed)
        if transform is not None and not callable(transform):
            raise UsageError(f"transform takes a function of a sample, not {transform!r}.")
        merge_labels = _switch("merge_labels", merge_labels)
        total = sum(source.exact_weight for source in listed)
        shares = [source.exact_weight / total for source in listed]
        names = [str(source.name) for source in listed]
        stores = [open_source(source, decode) for source in listed]
        warn_of_differences(names, stores, merge_labels)
        self.class_names = merge_classes(stores) if merge_labels else {}
        self._feed = Feed(names, stores, shares, epoch_size, seed, transform, merge_labels)
        self._has_loader = False

    def __len__(self) -> int:
        return self._feed.epoch_size

    def __iter__(self) -> Iterator[Any]:
        """One epoch, in this process. Iterating again gives the next."""
        batches = self._feed.batches(self._feed.singly, self._cursor.begin())
        for (sample,) in self._cursor.counted(batches):
            yield sample

    def __getitem__(self, position: Any) -> NoReturn:
        raise TypeError("A Mix has no index. Give a Trainer mix.dataset(), and other loops mix.loader().")

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position of this mix's own iteration. Each loader has its own."""
        state = self._cursor.state_dict()
        if self._has_loader and not (state["epoch"] or state["step"]):
            # Saved instead of the loader's state, it would silently start training over.
            raise UsageError("The place in training is the loader's: save loader.state_dict().")
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(state, Mapping) and (state.get("global_batch", 1) != 1 or "max_batch_length" in state):
            raise UsageError("This is a loader's state, not a mix's: give it to loader.load_state_dict().")
        self._cursor.load_state_dict(state)

    def loader(
        self,
        batch_size: int = DEFAULT_BATCH_SIZE,
        num_workers: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        *,
        max_batch_length: float | None = None,
        length: str | None = None,
        batches_per_step: int | None = None,
        pack: bool = False,
        **options: Any,
    ) -> "MixLoader":
        """A PyTorch DataLoader of this rank's batches. `options` are DataLoader's, such as `pin_memory`.

        `batch_size` is per rank. A `rank` or `world_size` of None is asked of `torch.distributed`.

        In place of `batch_size`, `max_batch_length` gives batches of similar `length` whose padded total is
        within it, or with `pack` rows that fill one sequence of that size. `batches_per_step` counts the
        batches of all ranks, and defaults to one each.
        """
        with _needing_torch():
            from .loader import MixLoader, rank_and_world_size
        rank, ranks = rank_and_world_size(rank, world_size)
        if max_batch_length is not None and batch_size not in (DEFAULT_BATCH_SIZE, None):
            raise UsageError("Pass either batch_size or max_batch_length.")
        per_step = (
            ranks if batches_per_step is None else whole_number("batches_per_step", batches_per_step, 1)
        )
        if max_batch_length is None and batches_per_step is not None:
            raise UsageError("batches_per_step goes with max_batch_length. Pass that, or leave it out.")
        if per_step % ranks:
            raise UsageError(
                f"{ranks} ranks cannot share {per_step} batches_per_step. Pass a multiple of {ranks}."
            )
        by_length = self._by_length(max_batch_length, length, pack, per_step)
        batching = by_length or self._by_count(batch_size, rank, ranks)
        self._has_loader = True
        options |= {"num_workers": num_workers, "collate_fn": collate_fn}
        return MixLoader(self._feed, batching, rank, ranks, options)

    def dataset(
        self, *, max_batch_length: float | None = None, length: str | None = None, pack: bool = False
    ) -> "MixDataset":
        """The `train_dataset` for transformers' `Trainer`, which then gets the batches of a loader.

        The keywords are as in `loader`, and take the place of `per_device_train_batch_size`.
        """
        with _needing_torch():
            from .trainer import MixDataset
        return MixDataset(self._feed, self._by_length(max_batch_length, length, pack, 1))

    def summary(self) -> list[dict[str, Any]]:
        """What `shardsmith mix` prints about each source."""
        feed = self._feed
        return [
            {"name": name, "size": (size := store.shape.rows), "share": float(share)}
            | {"samples_per_epoch": count, "passes_per_epoch": count / size}
            for name, store, share, count in zip(
                feed.names, feed.stores, feed.shares, self._feed.singly.order.epoch_counts(), strict=True
            )
        ]

    def __repr__(self) -> str:
        return f"<Mix of {', '.join(self._feed.names)}: {len(self):,} samples an epoch>"

    def _by_length(
        self, budget: float | None, length: str | None, pack: bool, per_step: int
    ) -> Batching | None:
        pack = _switch("pack", pack)
        if budget is None and (length is not None or pack):
            raise UsageError("length and pack go with max_batch_length. Pass that, or leave them out.")
        return None if budget is None else LengthBatches(self._feed, budget, length, pack, per_step)

    def _by_count(self, size: int, rank: int, ranks: int) -> Batching:
        batching = self._feed.fixed_batches(size := whole_number("batch_size", size, 1), ranks)
        for source in batching.order.unseen_sources(range(rank * size, (rank + 1) * size)):
            logger.warning(
                "An epoch draws too little of %s for rank %s to get any. Raise its weight or epoch_size.",
                self._feed.names[source],
                rank,
            )
        return batching

    @cached_property
    def _cursor(self) -> Cursor:
        return Cursor(self._feed, self._feed.singly, 1)


def _switch(name: str, value: Any) -> bool:
    """The text "false" would count as true."""
    if value not in (True, False):
        raise UsageError(f"{name} takes true or false, not {value!r}.")
    return bool(value)


@contextmanager
def _needing_torch() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ShardsmithError("A loader needs PyTorch: pip install 'shardsmith[torch]'.") from None
