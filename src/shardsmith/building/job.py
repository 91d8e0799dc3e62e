"""A job: a builder and a chain of processors with their options checked, however it was started."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar, Protocol

from datasets import Features, Value

from ..corpus.downloading import using_download_rules
from ..corpus.parts import using_workers
from ..dataset import llama_factory
from ..errors import Filtered, Reject, ShardsmithError, UsageError, logger
from ..formats import format_named
from ..limits import Limits, using_limits
from ..options import assign, declared, describe, flag
from ..processor import Processor, WindowRules
from ..record import Record
from ..storage.files import digest
from ..storage.paths import IN_ARCHIVE, forget_listings, is_url, location
from ..storage.stamps import list_remote
from ..workers import scripts
from .chain import Chain
from .code import Code, media_digest
from .curation.curator import Curator
from .inputs import is_shipped, media_roots, open_inputs
from .registry import explain_unknown_option, find
from .settings import BUILDERS_CHOICE, RESERVED, BuildSettings, RowSettings
from .steps import Step
from .windows.step import WindowStep

_ANNOTATION_FILE = re.compile(r"\.(csv|tsv|jsonl?|parquet|xlsx|tar|gz|tgz|zip)\Z")


class Lister(Protocol):
    """What a build needs of a `shardsmith.Builder`."""

    default_processor: ClassVar[str]
    default_shuffle: ClassVar[int | None]
    takes_hub_names: ClassVar[bool]
    source: Path
    media_root: Any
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
    chain: Chain
    curator: Curator | None
    code: list[Code]
    """Of each step."""
    recipe: dict[str, Any]
    """How the rows are made, fit to publish."""
    fingerprint: str
    """Changes with anything but the records that could change a sample."""

    @property
    def padded_in_source(self) -> dict[str, dict[str, Any]]:
        """A built dataset may have compact arrays. A user's script may mean anything by that name."""
        builder: Any = self.builder
        return builder.padded_columns() if is_shipped(builder) and hasattr(builder, "padded_columns") else {}

    @classmethod
    def assemble(
        cls, name: str, builder: Lister, source: Path, settings: RowSettings, options: Mapping[str, Any]
    ) -> "Job":
        builder.source, builder.limits = source, (limits := settings.limits())
        chosen = _choose_processors(builder, settings, options)
        names, processors = ", ".join(name for name, _ in chosen), [processor for _, processor in chosen]
        _check_steps_apart(chosen)
        _check_names(options, [settings, builder, *processors], f"builder {name} and processor {names}")
        unreserved = {option: value for option, value in options.items() if option not in RESERVED}
        _assign(settings, unreserved, type(builder), *map(type, processors))
        # Those that are not reserved are known only now.
        assign(limits, vars(settings.limits()))
        settings.check_together()
        for processor in processors:
            _assign(processor, options, type(builder))
        # Before `prepare`, which may fill a module's caches.
        code = [Code(type(processor)) for processor in processors]

        # The corpus is looked at first, so that a wrong path is reported before a model is fetched.
        with reading(builder, settings):
            columns = Features(builder.columns())
        if "key" in columns:
            raise ShardsmithError(f"Builder {name} declares a column called key.")
        steps = _prepare_steps(chosen, columns)
        curator = Curator(settings, columns, steps, source, limits) if settings.curation() else None
        gates = curator.gates if curator else {}

        shuffle = builder.default_shuffle if settings.shuffle == BUILDERS_CHOICE else settings.shuffle
        seed = shuffle if isinstance(shuffle, int) else None
        downloads = settings.workers_rules(builder, _opened_early_by(curator, steps), seed is not None)
        stops = settings.on_error == "fail"
        chain = Chain(steps, columns, limits, stops, settings.storage_options, gates, downloads)
        libraries = {"numpy", "pyarrow"}.union(*(processor.libraries for processor in processors))
        described = {
            option: value for one in (builder, *processors) for option, value in describe(one).items()
        }
        if downloads:
            described |= {name: getattr(settings, name) for name in ("ignore_robots", "private_addresses")}
        recipe = {
            "builder": name,
            "processor": names,
            "options": {**described, "shuffle": seed},
            "versions": {library: version(library) for library in ["shardsmith", *sorted(libraries)]},
        }
        if isinstance(settings, BuildSettings):
            llama_factory.check_format(settings.format, chain.features, recipe)
        fingerprint = _fingerprint(recipe, chain, code)
        # What is decided before the steps shows in the records, so that other shards are still reused.
        if gates:
            fingerprint = digest([fingerprint, [term.text for gate in gates.values() for term in gate.terms]])
        return cls(builder, settings, seed, chain, curator, code, recipe, fingerprint)


@contextmanager
def reading(builder: Lister, settings: RowSettings) -> Iterator[None]:
    """For calls to the builder."""
    # A connection to a store does not survive a fork.
    places = map(str, [builder.source, *media_roots(builder)])
    is_local = all(place.startswith(IN_ARCHIVE) or not is_url(place) for place in places)
    with (
        using_limits(builder.limits),
        using_workers(settings.workers if is_local else 1),
        using_download_rules(settings.download_rules()),
    ):
        yield


def is_hub_name(source: Any) -> bool:
    """A name that starts with a local folder, or ends as a list does, is a path, mistyped or not."""
    found = isinstance(source, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", source, re.ASCII)
    return bool(found and not Path(found[1]).exists() and not _ANNOTATION_FILE.search(source))


def existing_source(source: Any, *, hub_names: bool = False) -> Path:
    list_remote.cache_clear()
    if hub_names and is_hub_name(source):
        forget_listings(url := f"hf://datasets/{source}")
        return location(url)
    forget_listings(source)
    if not (path := location(source)).exists():
        raise ShardsmithError(f"{source} does not exist. Name the corpus's folder or annotation file.")
    return path


def _choose_processors(
    builder: Lister, settings: RowSettings, options: Mapping[str, Any]
) -> list[tuple[str, Processor]]:
    """Their names, and instances with the format's defaults. The builder gets its options on the way."""
    # The builder needs its options to choose the processor, whose own may shadow some of them.
    named = [find("processor", one, Processor) for one in settings.processor if one]
    _assign(
        builder,
        options,
        *(owner for _, owner in named or [find("processor", builder.default_processor, Processor)]),
    )
    with reading(builder, settings):
        open_inputs(builder)
        named = named or [find("processor", builder.choose_processor(), Processor)]
    chosen = [(name, owner()) for name, owner in named]
    defaults = format_named(settings.format).processor_defaults if isinstance(settings, BuildSettings) else {}
    for _, processor in chosen:
        processor.limits = builder.limits
        for attribute, value in defaults.items():
            if hasattr(processor, attribute):
                setattr(processor, attribute, value)
        _assign_builders_defaults(processor, builder)
    return chosen


def _assign_builders_defaults(processor: Processor, builder: Lister) -> None:
    """A user's script may mean something else by any of these names."""
    if isinstance(defaults := getattr(builder, "processor_defaults", None), Mapping):
        own = _scripts_own(type(processor))
        assign(processor, {name: value for name, value in defaults.items() if name not in own})


def _opened_early_by(curator: Curator | None, steps: list[Step]) -> str | None:
    if curator and curator.opens_media:
        return "choosing rows by their media"
    return "joining clips into windows" if any(step.rules for step in steps) else None


def _check_steps_apart(chosen: list[tuple[str, Processor]]) -> None:
    for (first, one), (second, other) in combinations(chosen, 2):
        if shared := [name for name in declared(type(one)) if name in declared(type(other))]:
            raise UsageError(
                f"The steps {first} and {second} both have {flag(shared[0])}, so a value would be meant for "
                "either. Leave one out, or rename the option in a script of your own."
            )


def _prepare_steps(chosen: list[tuple[str, Processor]], columns: Features) -> list[Step]:
    steps: list[Step] = []
    for name, processor in chosen:
        processor.builder_columns, is_last = columns, len(steps) == len(chosen) - 1
        if not is_last:
            processor.is_last_step = False
        with _blaming_the_order(steps, name, columns):
            processor.prepare()
            columns = Features(processor.features(columns))
        if columns.pop("key", Value("string")) != Value("string"):
            raise ShardsmithError(f"Processor {name} declares a column called key.")
        kind = WindowStep if isinstance(getattr(processor, "window_rules", None), WindowRules) else Step
        steps.append(kind(name, processor, columns, is_last=is_last))
    return steps


@contextmanager
def _blaming_the_order(earlier: list[Step], name: str, columns: Features) -> Iterator[None]:
    """A step that refuses the columns of the one before it is a mistake in the command."""
    try:
        yield
    except (KeyError, ShardsmithError) as error:
        if isinstance(error, UsageError) or not earlier:
            raise
        problem = f"It needs {error}." if isinstance(error, KeyError) else error
        given = f"which gives the columns {', '.join(columns)}"
        raise UsageError(f"{name} cannot follow {earlier[-1].name}, {given}. {problem}") from None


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


def _fingerprint(recipe: Mapping[str, Any], chain: Chain, code: list[Code]) -> str:
    steps = []
    for step, its_code in zip(chain.steps, code, strict=True):
        processor = step.processor
        # What the recipe leaves out of a path still tells two builds apart.
        options = {option: repr(getattr(processor, option)) for option in declared(type(processor))}
        steps.append([its_code.digest, processor.version, processor.fingerprint(), options, step.batch_size])
    return digest([recipe, steps, media_digest(), describe(chain.limits), chain.features.to_dict()])
