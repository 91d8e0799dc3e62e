"""`shardsmith compat`: commands that take the flags of the scripts they replace."""

import click

from .compat_petastorm import petastorm_imagenet
from .compat_qwen import qwen_wds


@click.group(commands=[petastorm_imagenet, qwen_wds])
def compat() -> None:
    """Stand in for another tool's conversion script, with its flags and its output."""
