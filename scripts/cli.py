"""The `shardsmith` command."""

import gc
import logging
import os
import signal
from typing import Any

import click

import shardsmith
from shardsmith.errors import ShardsmithError, UsageError

from .build import build
from .compat import compat
from .info import info
from .mix import mix
from .push import push


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from None
        except BrokenPipeError:
            raise
        except (ShardsmithError, OSError) as error:
            raise click.ClickException(" ".join([str(error), *getattr(error, "__notes__", [])])) from None
        except KeyboardInterrupt:
            raise click.ClickException("Interrupted. Run the same command again to continue.") from None


@click.group(cls=_Commands, commands=[build, info, push, mix, compat], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(shardsmith.__version__, prog_name="shardsmith")
def commands() -> None:
    """Turn raw corpora into training-ready Hugging Face datasets."""


def main() -> None:
    notices = logging.getLogger("shardsmith")
    notices.addHandler(logging.StreamHandler())
    notices.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make a million lasting objects. At the usual threshold the collector walks them again and again.
    gc.set_threshold(50_000)
    # The engine runs BLAS on one thread, and idle ones spin while NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        commands(prog_name="shardsmith")
    finally:
        # And once more at exit, for nothing.
        gc.freeze()
