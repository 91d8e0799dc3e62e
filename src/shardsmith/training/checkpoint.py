"""A position in training, and the JSON that keeps it. Every later release must open what this one writes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..errors import ShardsmithError, UsageError
from .batching import Batching
from .feed import Feed

T = TypeVar("T")

VERSION = 1
"""Of the JSON, and of the batches that `order.py` and `by_length.py` compute."""
_NO_CHECKPOINT = "Or start over, without loading this state."


def whole_number(name: str, value: Any, minimum: int | None = None) -> int:
    is_whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f", {minimum} or more"
        raise UsageError(f"{name} cannot be {value!r}: it takes a whole number{bound}.")
    return int(value)


class Cursor:
    """Counts the turns that the training loop has received, however far workers have read ahead.

    A turn is one batch for each rank. A step is one turn or more.
    """

    def __init__(self, feed: Feed, batching: Batching, ranks: int) -> None:
        self._batching, self._ranks = batching, ranks
        self.turns = batching.per_epoch // ranks
        self._epoch = self._turn = 0
        self._first_turn = 0
        """Where iterations of this epoch begin. Peeking at one batch must not lose a loaded state."""
        self._settings = {"seed": feed.seed, "epoch_size": feed.epoch_size, **batching.settings()}
        if feed.merges_labels:
            self._settings["merge_labels"] = True
        self._sources: list[dict[str, Any]] = [
            {"name": name, "share": str(share), "rows": store.shape.rows, "content": store.fingerprint[:16]}
            for name, share, store in zip(feed.names, feed.shares, feed.stores, strict=True)
        ]

    def set_epoch(self, epoch: int) -> None:
        # Training loops announce the epoch that they resume in.
        if (epoch := whole_number("The epoch", epoch, 0)) != self._epoch:
            self._enter(epoch)
        self._turn = self._first_turn

    def go_to(self, turn: int) -> None:
        """`turn` is counted from the start of training."""
        self._enter(*divmod(turn, self.turns))

    def begin(self) -> range:
        """Start an iteration: of the next epoch if the last batch was taken, else of this one again."""
        self.set_epoch(self._epoch + (self._first_turn < self._turn == self.turns))
        # Found once here, before workers are forked that would each look for it.
        self._bookmark()
        return self.remaining()

    def remaining(self) -> range:
        """The rest of the epoch, in turns since the start of training."""
        return range(self._epoch * self.turns + self._turn, (self._epoch + 1) * self.turns)

    def counted(self, batches: Iterable[T]) -> Iterator[T]:
        epoch = self._epoch
        for turn, batch in enumerate(batches, self._turn + 1):
            self._epoch, self._turn = epoch, turn
            yield batch
        self._enter(epoch + 1)

    def state_dict(self) -> dict[str, Any]:
        step, batch = divmod(self._turn * self._ranks, self._batching.per_step)
        position = {"version": VERSION, "epoch": self._epoch, "step": step} | (
            {"batch": batch} if batch else {}
        )
        sources = [dict(source) for source in self._sources]
        return {**position, **self._bookmark(), **self._settings, "sources": sources}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            if state["version"] > VERSION:
                raise ShardsmithError(
                    f"The state has version {state['version']}, and this release reads up to {VERSION}. "
                    "Upgrade shardsmith."
                )
            self._check_same_mix(state)
            epoch, step = (whole_number(name, state[name], 0) for name in ("epoch", "step"))
            batch = step * self._batching.per_step + whole_number("batch", state.get("batch", 0), 0)
            if batch > self.turns * self._ranks:
                raise ValueError(f"an epoch has no step {step}")
            self._batching.restore(state)
        except (LookupError, TypeError, ValueError) as error:
            raise ShardsmithError(
                f"This is not what `state_dict` returns, or it is damaged ({error!r})."
            ) from None
        if batch % self._ranks:
            raise ShardsmithError(
                f"The state was saved within a step, after {state['batch']} of its batches, and "
                f"{self._ranks} ranks cannot share the rest. Use the same number of ranks as then."
            )
        self._enter(epoch, batch // self._ranks)

    def _enter(self, epoch: int, turn: int = 0) -> None:
        self._epoch, self._turn, self._first_turn = epoch, turn, turn

    def _bookmark(self) -> dict[str, Any]:
        return self._batching.bookmark(self.remaining().start * self._ranks)

    def _check_same_mix(self, state: Mapping[str, Any]) -> None:
        if changes := _source_changes(state["sources"], self._sources):
            raise ShardsmithError(
                f"The sources are not those that the state was saved with: {'; '.join(changes)}. "
                f"Restore them. {_NO_CHECKPOINT}"
            )
        if (had_budget := "max_batch_length" in state) != ("max_batch_length" in self._settings):
            then = "max_batch_length" if had_budget else "batch_size"
            raise ShardsmithError(f"The state was saved with a {then}. Set it back. {_NO_CHECKPOINT}")
        if (had_merged := "merge_labels" in state) != ("merge_labels" in self._settings):
            raise ShardsmithError(
                f"The state was saved with merge_labels={had_merged}. Set it back. {_NO_CHECKPOINT}"
            )
        for name, value in self._settings.items():
            if state[name] != value:
                what = "a global batch (batch_size times world size) of" if name == "global_batch" else name
                raise ShardsmithError(
                    f"The state was saved with {what} {state[name]}, and now it is {value}. "
                    f"Set it back. {_NO_CHECKPOINT}"
                )


def _source_changes(saved: list[dict[str, Any]], present: list[dict[str, Any]]) -> list[str]:
    """Sources are matched by content, so one may have moved or have a new name."""
    saved_contents = [source["content"] for source in saved]
    present_contents = [source["content"] for source in present]
    if saved_contents == present_contents:
        return [
            f"the share of {now['name']} was {then['share']} and is {now['share']}"
            for then, now in zip(saved, present, strict=True)
            if then["share"] != now["share"]
        ]
    gone = {source["name"]: source["rows"] for source in saved if source["content"] not in present_contents}
    new = {source["name"]: source["rows"] for source in present if source["content"] not in saved_contents}
    changes = [
        f"{name} has changed ({rows:,} samples then, {new[name]:,} now)" if name in new else f"{name} is gone"
        for name, rows in gone.items()
    ]
    changes += [f"{name} is new" for name in new if name not in gone]
    return changes or [f"they were, in this order, {', '.join(source['name'] for source in saved)}"]
