"""The options that belong to the engine itself."""

import math
import operator
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ..errors import UsageError
from ..formats import FORMATS
from ..limits import Limits, byte_size
from ..options import Option, assign, boolean, flag, refuse_given
from ..storage.paths import parse_storage_options
from ..workers.machine import usable_cores
from .curation.settings import CurationSettings
from .downloads import DownloadSettings
from .rejects import RejectLimit

BUILDERS_CHOICE = "auto"
# No script could ever have an option of these names. Any other is a script's own if it declares it, so that
# a new setting breaks no script. Never add to them.
_RESERVED = (
    "builder config_name dry_run engine format limit master max_audio_seconds max_download_bytes "
    "max_image_pixels max_json_depth max_record_bytes max_rejects max_unpacked_bytes max_video_seconds "
    "num_proc on_error overwrite private processor push_to_hub revision sample_timeout shard_samples "
    "shard_size shuffle split storage_options"
)
RESERVED = frozenset(_RESERVED.split())


def _seconds_or_none(value: Any) -> float:
    seconds = math.inf if str(value).lower() == "none" else float(value)
    if not seconds > 0:
        raise ValueError("it takes a number of seconds above 0, or none")
    return seconds


def _seed(value: Any) -> int | str:
    text = "none" if value is False else str(value).lower()
    if text in ("none", BUILDERS_CHOICE):
        return text
    if not text.isdecimal() or int(text) >= 2**64:
        raise ValueError("it takes a seed such as 0, or none")
    return int(text)


def _one_line(value: Any) -> str:
    """It goes into a job's script, where a line break would start a command."""
    if not str(value).isprintable():
        raise ValueError("it takes one line of text")
    return str(value)


def _sbatch_flag(value: Any) -> tuple[str, str | bool]:
    if not (found := re.fullmatch(r"(?:--)?([a-z][a-z_-]*)(?:=(.+))?", _one_line(value))):
        raise ValueError("it takes a flag of sbatch, such as account=lab")
    return found[1].replace("-", "_"), found[2] or True


def _minutes(value: Any) -> int:
    """From sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){,2})", str(value)):
        numbers = list(map(int, found[2].split(":")))
        units = (3600, 60, 1) if found[1] or len(numbers) == 3 else (60, 1)
        if seconds := 86400 * int(found[1] or 0) + sum(map(operator.mul, numbers, units)):
            return math.ceil(seconds / 60)
    raise ValueError("it takes minutes, or a time such as 4:00:00")


def _slurm_size(value: Any) -> int:
    """As in sbatch, a bare number is megabytes and 16G is 16 GiB."""
    text = str(value).strip().lower()
    return byte_size(f"{text}mi" if text.isdecimal() else re.sub(r"(?<=[kmg])\Z", "i", text))


class RowSettings(Limits, CurationSettings, DownloadSettings):
    """Which rows there are. `load_dataset` takes these too."""

    processor: Option[tuple[Any, ...]] = Option(
        (),
        "A name, a script, or none to store media as they are. Repeat for a chain. [default: the builder's]",
        parse=lambda given: given,
        multiple=True,
        metavar="NAME|SCRIPT",
    )
    recipe: Option[Path | None] = Option(
        None,
        "Options as info --recipe prints them. Flags override them, and --no-NAME turns a switch off.",
        parse=Option.existing_file,
        metavar="FILE",
    )
    split: Option[tuple[str, ...]] = Option(
        (), "Build only this split. Repeatable.", multiple=True, metavar="NAME"
    )
    shuffle: Option[int | str] = Option(
        BUILDERS_CHOICE,
        "Shuffle each split. auto leaves it to the builder.",
        parse=_seed,
        metavar="SEED|none",
    )
    limit: Option[int | None] = Option(
        None, "Take only the first N rows of each split.", parse=Option.whole_number(), metavar="N"
    )
    on_error = Option("skip", "Reject a bad row and go on, or stop at the first.", choices=["skip", "fail"])
    max_rejects = Option(
        RejectLimit(5, is_percent=True, spares_dead_links=True),
        "Fail when rejects pass both this and 10 rows. Dead links count only if this is given.",
        parse=RejectLimit.parse,
        metavar="SHARE|N",
    )
    ignore_unread = Option(False, "Go on though unread captions or columns would change what the rows mean.")
    storage_options: Option[Mapping[str, Any] | None] = Option(
        None,
        "What fsspec needs to open SOURCE and OUT, if URLs.",
        parse=parse_storage_options,
        metavar="JSON",
    )

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """With the `RESERVED` options. `Job.assemble` sets the rest, once it knows the scripts."""
        # Any other option takes None for its default.
        unshuffled = {"shuffle": "none"} if options.get("shuffle", 0) is None else {}
        assign(settings := cls(), {name: options[name] for name in RESERVED & options.keys()} | unshuffled)
        return settings

    @property
    def workers(self) -> int:
        """For listing."""
        return 1

    def check_together(self) -> None:
        """Raises UsageError for options that contradict each other."""
        self.check_curation()


class BuildSettings(RowSettings):
    builder: Option[Any] = Option(
        None, "A name or a script. [default: detected]", parse=lambda given: given, metavar="NAME|SCRIPT"
    )
    format = Option("parquet", "The shards' file format.", choices=list(FORMATS))
    num_proc: Option[int | None] = Option(
        None,
        "Worker processes. [default: usable cores; for downloads, twice that]",
        parse=Option.whole_number(),
        metavar="N",
    )
    shard_size: Option[int | None] = Option(
        None, "About the largest size of a shard. [default: 500MB]", parse=byte_size, metavar="SIZE"
    )
    shard_samples: Option[int | None] = Option(
        None, "Rows listed for each shard, instead of --shard-size.", parse=Option.whole_number(), metavar="N"
    )
    overwrite = Option(False, "Reuse no published shard, and accept an OUT that holds other files.")
    dry_run = Option(False, "Process a small sample and print estimates. Write nothing.")
    sample_timeout: Option[float | None] = Option(
        None,
        "Reject a row that takes longer. [default: 120, and 10 more for each MB of its media]",
        parse=_seconds_or_none,
        metavar="SECONDS|none",
    )
    engine = Option("local", "Where shards are built.", choices=["local", "spark", "ray", "slurm"])
    plan_only = Option(False, "Store the plan in OUT, for shardsmith work and shardsmith publish.")
    parts: Option[int | None] = Option(
        None,
        "Tasks or jobs to share the shards among. [default: one for each shard; on Slurm, 64 at most]",
        parse=Option.whole_number(),
        metavar="N",
    )
    master: Option[str | None] = Option(
        None, "Spark's master or Ray's address. [default: the running one, else a local one]", metavar="URL"
    )
    slurm_partition: Option[str | None] = Option(None, "Where the jobs run.", parse=_one_line, metavar="NAME")
    slurm_time: Option[int | None] = Option(
        None,
        "A job is requeued after this long: minutes, or as in sbatch. [default: 120]",
        parse=_minutes,
        metavar="TIME",
    )
    slurm_memory: Option[int | None] = Option(None, "For each job.", parse=_slurm_size, metavar="SIZE")
    slurm_option: Option[tuple[tuple[str, str | bool], ...]] = Option(
        (),
        "Any other flag of sbatch, such as account=lab. Repeatable.",
        parse=_sbatch_flag,
        multiple=True,
        metavar="NAME=VALUE",
    )
    push_to_hub: Option[str | None] = Option(None, "Upload the result to this repo.", metavar="REPO")
    private: Option[bool | None] = Option(None, "Who can see a new repo. [default: private]", parse=boolean)
    private.is_flag, private.opposite_flag = True, "--public"
    revision: Option[str | None] = Option(None, "The branch to push to. [default: main]", metavar="BRANCH")
    config_name = Option("default", "The config to push as.", metavar="NAME")

    @property
    def workers(self) -> int:
        """With another engine, `num_proc` is about the cluster's machines and not this one."""
        return self.num_proc if self.num_proc and self.engine == "local" else usable_cores()

    def check_together(self) -> None:
        super().check_together()
        if self.shard_size and self.shard_samples:
            raise UsageError("Pass --shard-size or --shard-samples, not both.")
        if self.master and self.engine not in ("spark", "ray"):
            raise UsageError("--master applies only with --engine spark or ray.")
        for name in ("slurm_partition", "slurm_time", "slurm_memory", "slurm_option"):
            if getattr(self, name) and self.engine != "slurm":
                raise UsageError(f"{flag(name)} applies only with --engine slurm.")
        if self.parts and self.engine == "local" and not self.plan_only:
            raise UsageError("--parts applies only with --plan-only, or with an --engine on a cluster.")
        if self.plan_only and (self.dry_run or self.push_to_hub or self.engine != "local"):
            raise UsageError("--plan-only builds nothing. Leave out --dry-run, --engine and --push-to-hub.")
        if not self.push_to_hub:
            refuse_given(self, ["private", "revision", "config_name"], "--push-to-hub")
