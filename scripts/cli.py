"""The `shardsmith` command."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any, TextIO, cast

import click

import shardsmith
from shardsmith.errors import ShardsmithError, UsageError, with_notes
from shardsmith.workers.stderr import fill_closed_streams

from .catalog import list_installed
from .compat import compat
from .completion import completion
from .dataset import build, info, mix, publish, push, report, verify, work
from .demo import demo
from .rows import show
from .terminal import EscapingStderr


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """In the order of use, and each with its whole first sentence."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, one.get_short_help_str(200)) for name, one in self.commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from None
        except BrokenPipeError:
            raise
        except (ShardsmithError, OSError) as error:
            raise click.ClickException(with_notes(error)) from None
        except KeyboardInterrupt:
            raise click.ClickException("Interrupted. Run the same command again to continue.") from None


@click.group(
    cls=_Commands,
    commands=[
        demo,
        build,
        work,
        publish,
        info,
        show,
        verify,
        report,
        push,
        mix,
        list_installed,
        compat,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(shardsmith.__version__, prog_name="shardsmith")
def commands() -> None:
    """Turn raw corpora into training-ready Hugging Face datasets.

    \b
    Examples:
      shardsmith demo
      shardsmith build cv-corpus-17.0/hi out --model openai/whisper-small
      shardsmith info out
    """


def main() -> None:
    fill_closed_streams()
    # Windows writes to a pipe or a file in a code page, which lacks most of the world's letters.
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # For good, or Python would end with status 120 when it fails to flush.
    sys.stderr = cast(TextIO, EscapingStderr(sys.stderr))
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
