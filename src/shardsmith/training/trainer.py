"""A mix as the `train_dataset` of transformers' `Trainer`.

`Trainer` shuffles a map-style dataset, and on several processes or after a resume never tells it the epoch.
Of an iterable one it reads every batch in one process, and decodes all that it skips. It has no way for a
dataset to bring its own sampler, so this module patches one in. Other datasets get the stock sampler.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain, repeat
from types import ModuleType
from typing import Any

import wrapt
from torch.utils.data import Dataset, Sampler

from ..errors import ShardsmithError, UsageError, logger
from ..workers.scripts import is_ours
from .batching import Batching
from .checkpoint import Cursor, whole_number
from .feed import Feed
from .loader import BatchReader, avoid_fatal_fork, check_collator

_STATE_KEY = "shardsmith"


@dataclass(frozen=True)
class _Batch:
    """The index of each row of a batch. It carries the epoch, so persistent workers need not be told."""

    number: int


class MixDataset(Dataset[Any]):
    """`dataset[i]` is sample i of the epoch that `set_epoch` named. `Trainer` gets a loader's batches."""

    def __init__(self, feed: Feed, by_length: Batching | None) -> None:
        self._feed, self._by_length = feed, by_length
        self._epoch, self._has_warned = 0, False
        self._reader: BatchReader
        """Of the Trainer that last asked for a sampler."""

    def __len__(self) -> int:
        return self._feed.epoch_size

    def __getitem__(self, position: int) -> Any:
        return self._samples([position])[0]

    def __getitems__(self, indexes: Sequence[Any]) -> list[Any]:
        if isinstance(indexes[0], _Batch):
            return list(self._reader.batch(indexes[0].number))
        if self._by_length:
            raise UsageError(
                "Batches by length are only for a Trainer's train_dataset. To evaluate, use shardsmith.read, "
                "and in another loop mix.loader."
            )
        if list(indexes) != sorted(indexes) and not self._has_warned:
            self._has_warned = True
            logger.warning("A mix is being shuffled again, so a row may repeat before its source is used up.")
        return self._samples(indexes)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = whole_number("The epoch", epoch, 0)

    def _samples(self, positions: Sequence[int]) -> list[Any]:
        epoch = range(self._epoch * len(self), (self._epoch + 1) * len(self))
        numbers = [epoch[position] for position in positions]
        return list(chain.from_iterable(self._feed.batches(self._feed.singly, numbers)))

    def _sampler_for(self, trainer: Any) -> "_Sampler":
        """A step of the mix is one of the optimizer, so accumulation can stand in for ranks."""
        _check_settings(trainer, self._by_length)
        size, accumulation = trainer._train_batch_size, trainer.args.gradient_accumulation_steps
        ranks = trainer.get_total_train_batch_size(trainer.args) // (size * accumulation)
        size //= ranks if trainer.accelerator.split_batches else 1
        if self._by_length:
            batching = copy(self._by_length)
            batching.per_step = ranks * accumulation
        else:
            batching = self._feed.fixed_batches(size, ranks * accumulation)
        check_collator(trainer.data_collator, batching)
        self._reader = BatchReader(self._feed, batching, ranks)
        _keep_state(trainer, Cursor(self._feed, batching, batching.per_step))
        return _Sampler(self, batching, size)


class _Sampler(Sampler[_Batch]):
    """The batches of all ranks. Accelerate deals them out, and on a resume skips the first unread."""

    def __init__(self, dataset: MixDataset, batching: Batching, size: int) -> None:
        self._dataset, self._batches, self._size = dataset, batching.per_epoch, size

    def __len__(self) -> int:
        return self._batches * self._size

    def __iter__(self) -> Iterator[_Batch]:
        first = self._dataset._epoch * self._batches
        return chain.from_iterable(repeat(_Batch(first + at), self._size) for at in range(self._batches))

    def set_epoch(self, epoch: int) -> None:
        # Accelerate tells either the sampler or the dataset, by how deeply it has wrapped the sampler.
        self._dataset.set_epoch(epoch)


def _check_settings(trainer: Any, by_length: Batching | None) -> None:
    settings, accelerator = trainer.args, trainer.accelerator
    if (strategy := getattr(settings, "train_sampling_strategy", "random")) not in ("random", "sequential"):
        raise UsageError(
            f"A mix has its own order, so leave out train_sampling_strategy={strategy!r}. For batches of "
            "similar length, pass max_batch_length to mix.dataset."
        )
    # Accelerate's dispatcher skips too few batches on a resume.
    if accelerator.dispatch_batches or not getattr(settings, "dataloader_in_order", True):
        name = "dispatch_batches" if accelerator.dispatch_batches else "dataloader_in_order=False"
        raise UsageError(f"With {name}, a resumed run would repeat or miss rows. Leave it out.")
    if by_length and (accelerator.split_batches or settings.auto_find_batch_size):
        name = "split_batches" if accelerator.split_batches else "auto_find_batch_size"
        raise UsageError(f"max_batch_length alone sets the size of each device's batch, so leave out {name}.")
    if by_length and by_length.packs and settings.n_gpu > 1:
        raise UsageError("One process cannot split a sequence over GPUs. Start with accelerate launch.")


def _keep_state(trainer: Any, cursor: Cursor) -> None:
    """Puts the mix's state into the Trainer's checkpoints, so that a resume with another mix is refused."""
    from transformers import TrainerCallback

    class MixState(TrainerCallback):
        def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if (saved := state.stateful_callbacks.get(_STATE_KEY)) and not args.ignore_data_skip:
                try:
                    cursor.load_state_dict(saved)
                except ShardsmithError as error:
                    error.add_note("To go on from this checkpoint regardless, pass ignore_data_skip=True.")
                    raise

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            cursor.go_to(state.global_step)
            state.stateful_callbacks[_STATE_KEY] = cursor.state_dict()

    for earlier in [one for one in trainer.callback_handler.callbacks if type(one).__module__ == __name__]:
        trainer.remove_callback(earlier)
    trainer.add_callback(MixState())


def _train_sampler(stock: Callable[..., Any], trainer: Any, args: Any, kwargs: Any) -> Any:
    given = [*args, *kwargs.values(), trainer.train_dataset]
    dataset = next((one for one in given if one is not None), None)
    return dataset._sampler_for(trainer) if isinstance(dataset, MixDataset) else stock(*args, **kwargs)


def _dataloader(stock: Callable[..., Any], trainer: Any, args: Any, kwargs: Any) -> Any:
    loader = stock(*args, **kwargs)
    # Accelerate's loader iterates the one that it wraps.
    inner = getattr(loader, "base_dataloader", loader)
    if is_ours(type(getattr(inner, "dataset", None)).__module__):
        avoid_fatal_fork(inner)
    return loader


def _patch(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module.Trainer, "_get_dataloader", _dataloader)
    wrapt.wrap_function_wrapper(module.Trainer, "_get_train_sampler", _train_sampler)


# On import, so that a dataset which was pickled to another process brings the patch along.
wrapt.register_post_import_hook(_patch, "transformers.trainer")
