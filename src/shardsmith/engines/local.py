"""Builds shards on this machine's cores."""

from contextlib import closing
from pathlib import Path

from ..building.plan import Plan
from ..building.settings import BuildSettings
from ..building.shards import Tools
from ..building.supervisor import Workers
from ..building.tally import Tally


def build_locally(plan: Plan, tools: Tools, settings: BuildSettings, tally: Tally, scratch: Path) -> None:
    with closing(Workers(tools, settings.num_proc)) as workers, tally:
        workers.build(plan.to_build, scratch, tally)
