"""`shardsmith.Mix`."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import ShardsmithError, UsageError
from .checkpoint import Cursor, whole_number
from .feed import Feed
from .order import Order
from .sources import as_sources, open_source

if TYPE_CHECKING:
    from .loader import MixLoader


class Mix:
    """Draws samples from several sources by weight, in an order that depends only on the settings.

    A source is `(place, weight)`, a place alone, or a dict of `path`, `weight`, `name`, `split` and
    `storage_options`. A place is a built dataset, or other people's tars: a file, folder, glob, brace
    pattern or list, local or a URL. `epoch_size` counts the samples of all ranks together.

    `transform(sample)` runs with the global generators of Python, NumPy and torch seeded from the sample's
    position. If it has a parameter `rng`, it is also given a NumPy generator that is.
    """

    def __init__(
        self,
        sources: Any,
        epoch_size: int = 100_000,
        seed: int = 0,
        transform: Callable[..., Any] | None = None,
        decode: bool = True,
    ) -> None:
        listed = as_sources(sources)
        epoch_size = whole_number("epoch_size", epoch_size, len(listed))
        seed = whole_number("seed", seed)
        if transform is not None and not callable(transform):
            raise UsageError(f"transform takes a function of a sample, not {transform!r}.")
        total = sum(source.exact_weight for source in listed)
        shares = [source.exact_weight / total for source in listed]
        names = [str(source.name) for source in listed]
        stores = [open_source(source, decode) for source in listed]
        self._feed = Feed(names, stores, shares, epoch_size, seed, transform)
        self._cursor = Cursor(self._feed, 1)
        self._has_loader = False

    def __len__(self) -> int:
        return self._feed.epoch_size

    def __iter__(self) -> Iterator[Any]:
        """One epoch, in this process. Iterating again gives the next."""
        batches = self._feed.batches(self._order, self._cursor.begin(), range(1))
        for (sample,) in self._cursor.counted(batches):
            yield sample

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
        if isinstance(state, Mapping) and state.get("global_batch", 1) != 1:
            raise UsageError("This is a loader's state, not a mix's: give it to loader.load_state_dict().")
        self._cursor.load_state_dict(state)

    def loader(
        self,
        batch_size: int = 32,
        num_workers: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **options: Any,
    ) -> "MixLoader":
        """A PyTorch DataLoader of this rank's batches. `options` are DataLoader's, such as `pin_memory`.

        `batch_size` is per rank. A `rank` or `world_size` of None is asked of `torch.distributed`.
        """
        try:
            from .loader import MixLoader
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ShardsmithError("A loader needs PyTorch: pip install 'shardsmith[torch]'.") from None
        self._has_loader = True
        options |= {"num_workers": num_workers, "collate_fn": collate_fn}
        return MixLoader(self._feed, batch_size, rank, world_size, options)

    def summary(self) -> list[dict[str, Any]]:
        """What `shardsmith mix` prints about each source."""
        feed = self._feed
        return [
            {"name": name, "size": (size := store.shape.rows), "share": float(share)}
            | {"samples_per_epoch": count, "passes_per_epoch": count / size}
            for name, store, share, count in zip(
                feed.names, feed.stores, feed.shares, self._order.epoch_counts(), strict=True
            )
        ]

    def __repr__(self) -> str:
        return f"<Mix of {', '.join(self._feed.names)}: {len(self):,} samples an epoch>"

    @cached_property
    def _order(self) -> Order:
        return self._feed.order(1)
