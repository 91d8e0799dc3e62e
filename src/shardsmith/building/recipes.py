"""A recipe is the options that shape a dataset's bytes. A build notes its own, and can start from another."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..dataset.manifest import Manifest
from ..dataset.recipe import Recipe, stored_recipe
from ..errors import UsageError, logger, some, suggest
from ..formats import FORMATS, format_named
from ..options import Option, assign, declared, flag
from ..processor import Processor
from ..storage.models import ModelFiles
from ..storage.paths import location, public_name
from ..workers import scripts
from .curation.settings import CurationSettings
from .inputs import is_shipped
from .job import Job
from .recipe_files import UNKNOWN, read_recipe, recipe_yaml
from .registry import find, working
from .settings import BuildSettings, RowSettings

_KINDS = ("builder", "processor")
_OF_OUTPUT = ("builder", "format", "shard_size", "shard_samples", "sample_timeout")
"""Those of the options that `load_dataset` lacks which shape the bytes. The rest say where a build runs."""
_SIZES = {"shard_size", "shard_samples"}
_SWITCH = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
# Not every `key` or `token`: a recipe is of no use without a script's `text_key` or `eos_token`.
_SECRET = re.compile(
    r"secret|passw|passphrase|credential|(^|_)auth(_|$)|^token$|(api|access|private|hf|hub)_?(key|token)$"
)
_PATH = re.compile("FILE|DIR|PATH")

Options = Mapping[str, Any]


def recipe_of(job: Job, given: Options, *, names_builder: bool) -> Recipe:
    """Without `names_builder`, the recipe leaves it to detection, which also finds the corpus in SOURCE."""
    owners = [type(job.builder), *(type(step.processor) for step in job.chain.steps)]
    known = _options_of(owners)
    options: dict[str, Any] = {"builder": _reference("builder", owners[0], job.recipe["builder"])}
    remarks = {}
    steps = [_reference("processor", type(step.processor), step.name) for step in job.chain.steps]
    # A class that the builder chose, it will choose again.
    if UNKNOWN not in steps or any(job.settings.processor):
        options["processor"] = steps if len(steps) > 1 else steps[0]
    for kind in _KINDS:
        if _is_unknown(options.get(kind)):
            remarks[kind] = f"It was {job.recipe[kind]}, given as a Python class."
    if not names_builder:
        options["builder"], remarks["builder"] = None, f"Detection finds {job.recipe['builder']} in SOURCE."
    options["format"] = getattr(job.settings, "format", None)
    options["shuffle"] = "none" if job.seed is None else job.seed
    for name, option in known.items():
        if name not in options and given.get(name) is not None:
            options[name], remark = _repeatable(option, given[name])
            if remark:
                remarks[name] = remark
    return Recipe(options=options, remarks=remarks, model=_tokenizing_model(job))


def _options_of(owners: Iterable[type]) -> dict[str, Option[Any]]:
    """Those that a recipe can hold with these builders and processors. A script's own win a shared name."""
    rows = declared(RowSettings).keys() - {"recipe", "storage_options"}
    engine = [one for name, one in declared(BuildSettings).items() if name in rows or name in _OF_OUTPUT]
    every = [*(option for owner in owners for option in declared(owner).values()), *engine]
    return {one.name: one for one in every} | {one.name: one for one in every if not _is_ours(one)}


def _is_ours(option: Option[Any]) -> bool:
    return scripts.is_ours(option.module)


def _reference(kind: str, owner: type, name: str) -> str:
    """What `--builder` or `--processor` finds this class by."""
    if owner is Processor:
        return "none"
    installed = [its for its, one in working(f"{kind}s").items() if one is owner]
    if installed:
        return name if name in installed else installed[0]
    # One that was given as a class is called by the class's name, and its module may be a whole program.
    with suppress(OSError, TypeError):
        if (script := Path(inspect.getfile(owner))).stem == name and script.is_file():
            return str(script)
    return UNKNOWN


def _repeatable(option: Option[Any], given: Any) -> tuple[Any, str]:
    """Plain data that `option` takes for the same value in any working folder; or else why there is none."""
    if _SECRET.search(option.name.lower()):
        return UNKNOWN, "It may be a secret, so it was not stored."
    try:
        forms = [_form(option, one) for one in (_listed(given) if option.multiple else [given])]
    except (TypeError, ValueError):
        return UNKNOWN, "It was given as a Python object."
    if any(public_name(form) != form for form in forms if isinstance(form, str) and "://" in form):
        return UNKNOWN, "Its URL may hold a secret, so it was not stored."
    return forms if option.multiple else forms[0], ""


def _form(option: Option[Any], given: Any) -> Any:
    """As it was given, unless the option makes an absolute path of it. It raises if nothing plain will do."""

    def parsed(form: Any) -> Any:
        return option.convert([form])[0] if option.multiple else option.convert(form)

    # A flag's number comes as text.
    if _is_ours(option) and isinstance(given, str) and re.fullmatch(r"[0-9.]+", given):
        return number if isinstance(number := parsed(given), int | float) else given
    # A script's parser may be slow, so it runs again only for what names a file, alone or as in SPLIT=FILE.
    text = str(given).removeprefix("file://") if isinstance(given, str | Path) else ""
    if any(os.path.exists(os.path.expanduser(path)) for path in (text, text.partition("=")[2])):
        # It may also raise anything, for a form that it does not expect.
        with suppress(Exception):
            value = parsed(given)
            parts = value if isinstance(value, tuple) else (value,)
            if any(isinstance(part, str | Path) and os.path.isabs(part) for part in parts):
                whole = "=".join(map(str, parts))
                return whole if parsed(whole) == value else _plain(given)
    return _plain(given)


def _plain(value: Any) -> Any:
    def path_text(item: Any) -> str:
        if not hasattr(item, "parts"):
            raise TypeError
        return str(item)

    return json.loads(json.dumps(value, default=path_text, allow_nan=False))


def _tokenizing_model(job: Job) -> str | None:
    for owner in [*(step.processor for step in reversed(job.chain.steps)), job.builder]:
        for name, option in declared(type(owner)).items():
            if name in ("model", "tokenizer") and isinstance(value := getattr(owner, name), str | Path):
                # A script's `small` may be any kind of name.
                model = ModelFiles.parse_name(value)
                if "/" in model or option.parse is ModelFiles.parse_name:
                    return public_name(model)
    return None


def printed_recipe(out: Path, *, as_json: bool = False) -> tuple[str, bool]:
    """The recipe of the dataset in `out`, and whether that is all it takes to repeat the build."""
    manifest = Manifest.of(out)
    versions = ", ".join(f"{name} {version}" for name, version in manifest.recipe["versions"].items())
    heading = ["For: shardsmith build SOURCE OUT --recipe FILE", f"Built with {versions}."]
    stored = stored_recipe(out, manifest)
    recipe = stored or _published_recipe(manifest)
    if not stored:
        heading += [
            "This is a pushed copy or an earlier release's dataset, so only its manifest is known.",
            "Not known, and left at their defaults: the shard size, the limits on one row, --image-check,",
            "--max-rejects and --ignore-unread. Local paths are known by their last name alone.",
        ]
    is_whole = bool(stored) and not _is_unknown(list(recipe["options"].values()))
    if as_json:
        return json.dumps(recipe["options"], indent=2), is_whole
    return recipe_yaml(recipe["options"], recipe["remarks"], heading), is_whole


def _published_recipe(manifest: Manifest) -> Recipe:
    """No script is run and no name is guessed: a model's last name could be anyone's repo on the Hub."""
    published, options, remarks = manifest.recipe, dict[str, Any](), {}
    owners: list[type] = []
    for kind in _KINDS:
        installed = {**working(f"{kind}s"), "none": Processor}
        names = published[kind].split(", ")
        owners += [installed[name] for name in names if name in installed]
        references = [name if name in installed else UNKNOWN for name in names]
        options[kind] = references if len(names) > 1 else references[0]
        if UNKNOWN in references:
            remarks[kind] = f"It was {published[kind]}. A script's path is not known."
    options["format"] = manifest.format
    if published["options"].get("holdout"):
        remarks["holdout"] = "Which of the corpus's splits were read is not known."
    else:
        options["split"] = list(manifest.splits)
    known = _options_of(owners)
    of_format = format_named(manifest.format).processor_defaults if manifest.format in FORMATS else {}
    for name, value in published["options"].items():
        option = known.get(name)
        is_default = option and value == (list(one) if isinstance(one := option.default, tuple) else one)
        if name == "shuffle":
            options[name] = "none" if value is None else value
        elif value in (None, []) or (is_default and name not in of_format):
            continue
        elif _SECRET.search(name.lower()):
            options[name], remarks[name] = UNKNOWN, "It may be a secret, so it is not shown."
        elif _may_be_last_name(name, option, value):
            options[name] = UNKNOWN
            remarks[name] = f"It ended in {json.dumps(value, ensure_ascii=False)}, which may be a local name."
        else:
            options[name] = value
    return Recipe(options=options, remarks=remarks, model=None)


def _may_be_last_name(name: str, option: Option[Any] | None, value: Any) -> bool:
    if name in ("model", "tokenizer") or (option and option.parse is ModelFiles.parse_name):
        return "/" not in str(value)
    is_url = isinstance(value, str) and "://" in value and public_name(value) == value
    # In `new|PATH`, the first is a word that the option takes.
    forms = (option and option.metavar) or ""
    return bool(_PATH.search(forms)) and value not in forms.split("|") and not is_url


def _is_unknown(value: Any) -> bool:
    return any(map(_is_unknown, value)) if isinstance(value, list) else bool(value == UNKNOWN)


def with_recipe(
    given: Options, source: Any, base: type, detect: Callable[[], type] | None = None
) -> dict[str, Any]:
    """`given` on top of the options in its `recipe` file. Where a script has that option, it is the script's.

    `base` is the class of all builders, and `detect` finds the one for `source`. Without `detect`, as in
    `load_dataset`, `base` is the builder itself, and what the recipe says about shards is left out.
    """
    if given.get("recipe") is None or _is_scripts_own(given, source, base, detect):
        return dict(given)
    flags = {name: value for name, value in given.items() if name != "recipe"}
    recipe = read_recipe(file := given["recipe"])
    replaced = [kind for kind in _KINDS if kind in flags or (kind == "builder" and not detect)]
    overridden = {*flags, *(_SIZES if _SIZES & flags.keys() else ()), *(() if detect else _OF_OUTPUT)}
    taken = {name: value for name, value in recipe.items() if name not in overridden}
    if unknown := [name for name, value in taken.items() if _is_unknown(value)]:
        raise UsageError(
            f"{file} has {UNKNOWN} for {some(unknown)}. Fill that in, or pass {flag(unknown[0])} as well."
        )
    known = _options_of(_owners({**taken, **flags}, base, is_builder=not detect))
    # What was for a builder or processor that a flag replaces goes with it. A script's could be anything.
    was_script = any(_names_script(kind, recipe.get(kind)) for kind in replaced)
    installed = _options_of(one for kind in _KINDS for one in working(f"{kind}s").values())
    stray = [name for name in taken if name not in known]
    for name in stray:
        if name in declared(BuildSettings):
            raise UsageError(f"{file} cannot hold {name}. Take it out, and pass {flag(name)}.")
        if not (was_script or name in installed):
            raise UsageError(f"{file} has {name}, which is no option. {suggest(name, known)}")
    if stray and replaced:
        logger.warning("Left out of %s, as options of another builder or processor: %s.", file, some(stray))
        taken = {name: value for name, value in taken.items() if name in known}
    for name in declared(CurationSettings).keys() & flags.keys() & recipe.keys():
        if _is_ours(known[name]) and list(_listed(flags[name])) == ["none"]:
            flags[name] = None
    return {name: _checked(file, name, value, known.get(name)) for name, value in taken.items()} | flags


def _is_scripts_own(given: Options, source: Any, base: type, detect: Callable[[], type] | None) -> bool:
    def any_has_it(owners: Iterable[type]) -> bool:
        return any("recipe" in declared(owner) for owner in owners)

    builder: Any = base
    if detect and given.get("builder"):
        builder = find("builder", given["builder"], base)[1]
    elif detect:
        # Detection may fail on a corpus whose builder only the recipe names.
        if not any_has_it(_owners(given, base, is_builder=False)):
            return False
        builder = detect()
    if _chooses_processor(builder) and not is_shipped(builder) and not any(_listed(given.get("processor"))):
        # It may fail for want of the recipe's options. The build reports any other cause.
        with suppress(Exception):
            assign(trial := builder.without_cache(), given)
            trial.source = location(source)
            given = {**given, "processor": trial.choose_processor()}
    return any_has_it(_owners(given, builder, is_builder=True))


def _chooses_processor(builder: type) -> bool:
    return sum("choose_processor" in vars(one) for one in builder.__mro__) > 1


def _owners(options: Options, base: type, *, is_builder: bool) -> list[type]:
    """The builders and processors that a build with `options` may come to use."""
    builders: list[Any] = [base]
    if not is_builder:
        named = options.get("builder")
        builders = [find("builder", named, base)[1]] if named else list(working("builders").values())
    processors = [one for one in _listed(options.get("processor")) if one]
    if not processors:
        processors = [builder.default_processor for builder in builders]
        # It may choose any, once it has seen the corpus.
        if any(map(_chooses_processor, builders)):
            processors += working("processors")
    return [*builders, *(find("processor", one, Processor)[1] for one in dict.fromkeys(processors))]


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _names_script(kind: str, value: Any) -> bool:
    return any(one and str(one) not in (*working(f"{kind}s"), "none") for one in _listed(value))


def _checked(file: object, name: str, value: Any, option: Option[Any] | None) -> Any:
    if option is None or value is None:
        return value
    if option.is_flag:
        return _SWITCH.get(str(value).lower(), value)
    # Without a parser of its own, it would take the text of the list.
    items = _listed(value) if option.multiple else [value]
    if not option.parse and any(isinstance(item, list | dict) for item in items):
        wanted = "a list of plain values" if option.multiple else "one value"
        raise UsageError(f"{name} in {file} takes {wanted}, not {value!r:.60}.")
    return value
