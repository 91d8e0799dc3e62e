"""A Lightning data module over `Mix`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import Any

# Lightning comes under two names, and a Trainer of one refuses the data modules of the other.
_BASES: list[Any] = []
for _package in ("lightning.pytorch", "pytorch_lightning"):
    with suppress(ModuleNotFoundError):
        _BASES.append(import_module(_package).LightningDataModule)
if not _BASES:
    raise ModuleNotFoundError("MixDataModule needs Lightning: pip install 'shardsmith[lightning]'")

from .training.config import read_config  # noqa: E402
from .training.loader import MixLoader, evaluation_loader  # noqa: E402
from .training.mix import DEFAULT_BATCH_SIZE, Mix  # noqa: E402

__all__ = ["MixDataModule"]

_BY_LENGTH = ("max_batch_length", "length", "batches_per_step", "pack")


class MixDataModule(*_BASES):  # type: ignore[misc]
    """Sources mixed by weight for training, and one loader for each evaluation set.

    `cfg` is HSMR's data configuration or a list of `Mix` sources: a YAML file, a dictionary, a list or an
    OmegaConf node. `epoch_size` counts the samples of all ranks together. It and `seed` default to the
    configuration's, else to 100,000 and 0. `transform` takes the place of the training crop. Other keywords,
    such as `batch_size` and `num_workers`, go to every loader in place of the configuration's.
    """

    def __init__(
        self,
        name: str,
        cfg: Any,
        epoch_size: int | None = None,
        *,
        seed: int | None = None,
        transform: Callable[..., Any] | None = None,
        **loader_options: Any,
    ) -> None:
        super().__init__()
        self.name, self.cfg = name, cfg
        self._config = read_config(cfg, epoch_size, seed)
        self._transform, self._loader_options = transform, loader_options
        self._train_loader: Any = None
        self._loaded_state: dict[str, Any] = {}
        # An evaluation set may have fewer people than there are ranks.
        self.allow_zero_length_dataloader_with_multiple_devices = True

    @cached_property
    def mix(self) -> Mix:
        return self._config.mix(self._transform)

    @cached_property
    def eval_datasets(self) -> dict[str, Any]:
        return {name: open_dataset() for name, open_dataset in self._config.evaluation_sources.items()}

    def train_dataloader(self) -> Any:
        """A new loader on each call, so that a callback that draws from one does not move the Trainer's."""
        if (options := self._options(self._config.train_loader)).get("max_batch_length") is not None:
            del options["batch_size"]
        self._train_loader = self.mix.loader(**options)
        if self._loaded_state and (self.trainer is None or self.trainer.train_dataloader is None):
            self._train_loader.load_state_dict(self._loaded_state)
        return self._train_loader

    def val_dataloader(self) -> Any:
        return self.test_dataloader()

    def test_dataloader(self) -> Any:
        """The loaders by name, in the order of `dataloader_idx`. Each has its `name` and `kp_list`."""
        options = self._options(self._config.evaluation_loader)
        options = {name: value for name, value in options.items() if name not in _BY_LENGTH}
        return {name: evaluation_loader(dataset, **options) for name, dataset in self.eval_datasets.items()}

    def state_dict(self) -> dict[str, Any]:
        loader = self._loader_in_use()
        return self._loaded_state if loader is None else dict(loader.state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Evaluating a checkpoint must not move the position of a later `fit`.
        if not state_dict or (self.trainer is not None and self.trainer.state.fn != "fit"):
            return
        self._loaded_state, self._train_loader = dict(state_dict), None
        # Some strategies restore after `configure_optimizers`, where the Trainer may have taken its loader.
        if (loader := self._loader_in_use()) is not None:
            loader.load_state_dict(self._loaded_state)
        # In the checkpoint, since no hook of a data module is sure to run once the loops are restored.
        checkpoint = self.trainer._checkpoint_connector._loaded_checkpoint if self.trainer else {}
        if "loops" in checkpoint:
            _fix_progress(checkpoint["loops"]["fit_loop"])

    def teardown(self, stage: str) -> None:
        if stage == "fit":
            self._loaded_state, self._train_loader = {}, self._loader_in_use()

    def _loader_in_use(self) -> Any:
        taken = self.trainer.train_dataloader if self.trainer else None
        return taken if isinstance(taken, MixLoader) else self._train_loader

    def _options(self, configured: dict[str, Any]) -> dict[str, Any]:
        options = {"batch_size": DEFAULT_BATCH_SIZE, **configured, **self._loader_options}
        # Training batches are always whole and shuffled, and evaluation never drops or reorders a person.
        return {name: value for name, value in options.items() if name not in ("drop_last", "shuffle")}


def _fix_progress(loop: dict[str, Any]) -> None:
    """Make a checkpoint that was saved after an epoch's end hooks resume at the next batch.

    Lightning runs them also when `max_steps` or `should_stop` cuts an epoch short, and would skip its rest.
    """
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["total"]["processed"] < epochs["total"]["started"] or not batches["current"]["ready"]:
        return
    if batches["is_last_batch"]:
        # With `max_steps` it would count on from here, and end the next epoch after one batch.
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
        return
    for count in (epochs["total"], epochs["current"]):
        count["processed"] = count["completed"] = count["started"] - 1
