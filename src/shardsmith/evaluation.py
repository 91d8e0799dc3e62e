"""Loaders of evaluation sets, in which all ranks together see each person exactly once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

from .errors import Reject, ShardsmithError
from .inputs.media import MediaFinder
from .inputs.people_annotations import MALFORMED, EvaluationSet
from .mix_config import EvaluationSource
from .mixing.loader import collate, usable_options
from .options import local_path


class EvaluationDataset:
    """The crops of one `.npz` file, by position. A list of positions gives a list."""

    def __init__(self, source: EvaluationSource, crop: Any) -> None:
        self.name, self.kp_list, self._crop = source.name, source.kp_list, crop
        # The name that HSMR's evaluator reads.
        self._kp_list_ = source.kp_list
        file = local_path(source.dataset_file)
        self._root = local_path(source.img_root) if source.img_root else file.parent
        if not file.is_file():
            raise ShardsmithError(f"{file} does not exist. Mend the dataset_file of {self.name}.")
        if not self._root.is_dir():
            raise ShardsmithError(f"{self._root} is not a folder. Mend the img_root of {self.name}.")
        self._people = EvaluationSet(file.read_bytes(), str(file))
        self._finder = MediaFinder(self._root, [])

    def __len__(self) -> int:
        return len(self._people)

    def __getitem__(self, position: int | list[int]) -> Any:
        if isinstance(position, list):
            return [self[at] for at in position]
        at = range(len(self))[position]
        try:
            person = self._people[at]
            image = self._finder.find(person["imgname"], [self._root])
            sample = self._crop.evaluation_sample({**person, "image": image})
        except (Reject, *MALFORMED) as error:
            # Leaving it out would change the score without a word.
            raise ShardsmithError(f"{self.name} row {at}: {error}. Check the file and img_root.") from None
        return {**sample, "imgname": image.path, "key": str(at), "source": self.name}


class _Batches(DistributedSampler):  # type: ignore[type-arg,unused-ignore]
    """One rank's batches. Its type keeps Lightning from adding a sampler that repeats samples."""

    def __init__(self, dataset: EvaluationDataset, batch_size: int, rank: int, world_size: int) -> None:
        super().__init__(dataset, world_size, rank, shuffle=False)
        self._batches = [part.tolist() for part in even_steps(len(dataset), batch_size, world_size)]
        self._batches = self._batches[rank::world_size]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)


def even_steps(length: int, batch_size: int, world_size: int) -> list[np.ndarray]:
    """Batches to deal out in turn. The last are smaller, so that no rank waits for another's extra step."""
    step = batch_size * world_size
    whole_steps, rest = divmod(length, step)
    if whole_steps and 0 < rest < world_size:
        whole_steps, rest = whole_steps - 1, rest + step
    positions, end = np.arange(length), whole_steps * step
    batches = list(positions[:end].reshape(-1, batch_size))
    return batches + (
        np.array_split(positions[end:], min(rest, math.ceil(rest / step) * world_size)) if rest else []
    )


def evaluation_loader(dataset: EvaluationDataset, batch_size: int, **options: Any) -> Any:
    ranks = (0, 1)
    if distributed.is_available() and distributed.is_initialized():
        ranks = distributed.get_rank(), distributed.get_world_size()
    options = {"collate_fn": collate, **usable_options(options)}
    loader = DataLoader(dataset, batch_size=None, sampler=_Batches(dataset, batch_size, *ranks), **options)
    loader.name, loader.kp_list = dataset.name, dataset.kp_list
    return loader
