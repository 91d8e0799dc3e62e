"""A position in training, and the JSON that keeps it. Every later release must open what this one writes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..errors import ShardsmithError, UsageError
from .feed import Feed

T = TypeVar("T")

VERSION = 1
"""Of the JSON, and of the order that `order.py` computes."""
_NO_CHECKPOINT = "Or start over, without loading this state."


def whole_number(name: str, value: Any, minimum: int | None = None) -> int:
    is_whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f", {minimum} or more"
        raise UsageError(f"{name} cannot be {value!r}: it takes a whole number{bound}.")
    return int(value)


class Cursor:
    """Counts the steps that the training loop has received, however far workers have read ahead."""

    def __init__(self, feed: Feed, global_batch: int) -> None:
        self.steps = feed.epoch_size // global_batch
        self._epoch = self._step = 0
        self._first_step = 0
        """Where iterations of this epoch begin. Peeking at one batch must not lose a loaded state."""
        self._settings = {"seed": feed.seed, "epoch_size": feed.epoch_size, "global_batch": global_batch}
        self._sources: list[dict[str, Any]] = [
            {"name": name, "share": str(share), "rows": store.shape.rows, "content": store.fingerprint[:16]}
            for name, share, store in zip(feed.names, feed.shares, feed.stores, strict=True)
        ]

    def set_epoch(self, epoch: int) -> None:
        # Training loops announce the epoch that they resume in.
        if (epoch := whole_number("The epoch", epoch, 0)) != self._epoch:
            self._enter(epoch)
        self._step = self._first_step

    def begin(self) -> range:
        """Start an iteration: of the next epoch if the last batch was taken, else of this one again."""
        self.set_epoch(self._epoch + (self._first_step < self._step == self.steps))
        return self.remaining()

    def remaining(self) -> range:
        """The rest of the epoch, in steps since the start of training."""
        return range(self._epoch * self.steps + self._step, (self._epoch + 1) * self.steps)

    def counted(self, batches: Iterable[T]) -> Iterator[T]:
        epoch = self._epoch
        for step, batch in enumerate(batches, self._step + 1):
            self._epoch, self._step = epoch, step
            yield batch
        self._enter(epoch + 1)

    def state_dict(self) -> dict[str, Any]:
        position = {"version": VERSION, "epoch": self._epoch, "step": self._step}
        return {**position, **self._settings, "sources": [dict(source) for source in self._sources]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            if state["version"] > VERSION:
                raise ShardsmithError(
                    f"The state has version {state['version']}, and this release reads up to {VERSION}. "
                    "Upgrade shardsmith."
                )
            self._check_same_mix(state)
            epoch, step = (whole_number(name, state[name], 0) for name in ("epoch", "step"))
            if step > self.steps:
                raise ValueError(f"an epoch has no step {step}")
        except (LookupError, TypeError, ValueError) as error:
            raise ShardsmithError(
                f"This is not what `state_dict` returns, or it is damaged ({error!r})."
            ) from None
        self._enter(epoch, step)

    def _enter(self, epoch: int, step: int = 0) -> None:
        self._epoch, self._step, self._first_step = epoch, step, step

    def _check_same_mix(self, state: Mapping[str, Any]) -> None:
        if changes := _source_changes(state["sources"], self._sources):
            raise ShardsmithError(
                f"The sources are not those that the state was saved with: {'; '.join(changes)}. "
                f"Restore them. {_NO_CHECKPOINT}"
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
