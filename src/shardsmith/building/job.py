"""A job: a builder and a processor with their options checked, whichever way the user started it."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Protocol

from datasets import Features, Value
from datasets.fingerprint import Hasher

from .. import media
from ..errors import Filtered, Reject, ShardsmithError, UsageError, logger
from ..formats import format_named
from ..limits import Limits, using_limits
from ..options import assign, declared, describe, flag
from ..processor import Processor
from ..record import Record
from ..storage.files import digest, sha256_of
from ..storage.paths import location
from ..storage.stamps import list_remote
from ..workers import scripts
from .registry import explain_unknown_option, find
from .samples import Pipeline
from .settings import BUILDERS_CHOICE, RESERVED, BuildSettings, RowSettings

_ANNOTATION_FILE = re.compile(r"\.(csv|tsv|jsonl?|parquet|tar|gz)\Z")


class Lister(Protocol):
    """What a build needs of a `shardsmith.Builder`."""

    default_processor: ClassVar[str]
    default_shuffle: ClassVar[int | None]
    takes_hub_names: ClassVar[bool]
    source: Path
    limits: Limits

    def choose_processor(self) -> str: ...
    def columns(self) -> Features: ...
    def splits(self) -> Sequence[str]: ...
    def other_splits(self) -> Sequence[str]: ...
    def records(self, split: str) -> Iterator[Record | Reject | Filtered]: ...


@dataclass(frozen=True)
class Job:
    builder: Lister
    settings: RowSettings
    seed: int | None
    pipeline: Pipeline
    recipe: dict[str, Any]
    """How the rows are made, fit to publish."""
    fingerprint: str
    """Changes with anything but the records that could change a sample."""

    @classmethod
    def assemble(
        cls, name: str, builder: Lister, source: Path, settings: RowSettings, options: Mapping[str, Any]
    ) -> "Job":
        builder.source, builder.limits = source, settings.limits()
        processor_name, processor = _choose_processor(builder, settings, options)
        parts = f"builder {name} and processor {processor_name}"
        _check_names(options, [settings, builder, processor], parts)
        unreserved = {option: value for option, value in options.items() if option not in RESERVED}
        _assign(settings, unreserved, type(builder), type(processor))
        _assign(processor, options, type(builder))

        # The corpus is looked at first, so that a wrong path is reported before a model is fetched.
        with using_limits(builder.limits):
            processor.builder_columns = columns = Features(builder.columns())
        processor.prepare()
        features = Features({"key": Value("string"), **processor.features(columns)})
        if features["key"] != Value("string") or "key" in columns:
            raise ShardsmithError(
                f"Builder {name} or processor {processor_name} declares a column called key."
            )
        pipeline = Pipeline(processor, features, settings.on_error == "fail", settings.storage_options)

        shuffle = builder.default_shuffle if settings.shuffle == BUILDERS_CHOICE else settings.shuffle
        seed = shuffle if isinstance(shuffle, int) else None
        libraries = ["shardsmith", *sorted({"numpy", "pyarrow", *processor.libraries})]
        recipe = {
            "builder": name,
            "processor": processor_name,
            "options": {**describe(builder), **describe(processor), "shuffle": seed},
            "versions": {library: version(library) for library in libraries},
        }
        return cls(builder, settings, seed, pipeline, recipe, _fingerprint(recipe, pipeline, builder.limits))


def is_hub_name(source: Any) -> bool:
    """A name that starts with a local folder, or ends as a list does, is a path, mistyped or not."""
    found = isinstance(source, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", source, re.ASCII)
    return bool(found and not Path(found[1]).exists() and not _ANNOTATION_FILE.search(source))


def existing_source(source: Any, *, hub_names: bool = False) -> Path:
    list_remote.cache_clear()
    if hub_names and is_hub_name(source):
        return location(f"hf://datasets/{source}")
    if not (path := location(source)).exists():
        raise ShardsmithError(f"{source} does not exist. Name the corpus's folder or annotation file.")
    return path


def _choose_processor(
    builder: Lister, settings: RowSettings, options: Mapping[str, Any]
) -> tuple[str, Processor]:
    """Its name, and an instance with the format's defaults. The builder gets its options on the way."""
    # The builder needs its options to choose the processor, whose own may shadow some of them.
    _, likely = find("processor", settings.processor or builder.default_processor, Processor)
    _assign(builder, options, likely)
    with using_limits(builder.limits):
        name, processor_class = find("processor", settings.processor or builder.choose_processor(), Processor)
    processor = processor_class()
    processor.limits = builder.limits
    if isinstance(settings, BuildSettings):
        for attribute, value in format_named(settings.format).processor_defaults.items():
            if hasattr(processor, attribute):
                setattr(processor, attribute, value)
    return name, processor


def _scripts_own(owner: type) -> set[str]:
    """The options that a user's code declares."""
    return {name for name, option in declared(owner).items() if not scripts.is_ours(option.module)}


def _assign(target: object, options: Mapping[str, Any], *others: type) -> None:
    """Set `target`'s options. A name that a script among `others` and Shardsmith share is the script's."""
    shadowed = set().union(*map(_scripts_own, others)) - _scripts_own(type(target))
    assign(target, {name: value for name, value in options.items() if name not in shadowed})


def _check_names(options: Mapping[str, Any], owners: list[object], parts: str) -> None:
    known = [name for owner in owners for name in declared(type(owner))]
    own = [name for owner in owners for name in _scripts_own(type(owner))]
    for name in dict.fromkeys(name for name in known if known.count(name) > 1):
        if name in RESERVED or own.count(name) != 1:
            raise ShardsmithError(f"{flag(name)} is declared twice among the engine, {parts}. Rename one.")
        if name in options:
            logger.warning(
                "%s goes to your script. Shardsmith's option of that name keeps its default.", flag(name)
            )
    for name in options:
        if name not in known:
            raise UsageError(explain_unknown_option(name, known, parts))


def _fingerprint(recipe: Mapping[str, Any], pipeline: Pipeline, limits: Limits) -> str:
    processor = pipeline.processor
    try:
        script = scripts.digest(Path(inspect.getfile(type(processor))))
    except (OSError, TypeError):  # defined in a notebook or at the prompt
        script = Hasher.hash(type(processor))
    code = [processor.version, script, _media_digest(), processor.fingerprint()]
    # What the recipe leaves out of a path still tells two builds apart.
    exact_options = {option: repr(getattr(processor, option)) for option in declared(type(processor))}
    return digest([recipe, exact_options, describe(limits), code, pipeline.features.to_dict()])


@cache
def _media_digest() -> str:
    """Any processor may decode through the toolkit, and every segment does."""
    return digest([sha256_of(path) for path in sorted(Path(media.__file__).parent.glob("*.py"))])
