"""`shardsmith demo`."""

import json
import shlex
from pathlib import Path

import click

from shardsmith.errors import escaped

from .dataset import build
from .terminal import say


@click.command()
@click.argument("folder", default="demo-output", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    """Synthesise a small speech corpus, build it and show the result.

    Everything goes in FOLDER, which is demo-output by default. It fetches whisper-tiny's settings and
    tokenizer from the Hugging Face Hub, and needs no torch.
    """
    from .demo_corpus import make_corpus

    corpus, out = folder / "en", folder / "dataset"
    if not corpus.exists():
        make_corpus(unfinished := folder / ".en.part")
        unfinished.rename(corpus)
    say(f"{corpus} is laid out like Common Voice. Two of its clips are bad on purpose.")
    arguments = [_as_argument(corpus), _as_argument(out), "--model", "openai/whisper-tiny"]
    _announce(f"$ shardsmith build {shlex.join(arguments)}")
    with build.make_context("build", arguments, click.get_current_context().parent) as ctx:
        build.invoke(ctx)
    _announce(f"$ cat {shlex.quote(str(rejects := out / 'rejects.jsonl'))}")
    click.echo(rejects.read_text("utf-8"), nl=False)
    _show_first_row(out)
    click.echo("\nNow on your own corpus: shardsmith build SOURCE OUT")


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith(("-", "~")) else str(path)


def _announce(line: str) -> None:
    click.secho(f"\n{escaped(line)}", bold=True)


def _show_first_row(out: Path) -> None:
    import datasets
    import numpy as np

    datasets.disable_progress_bars()
    _announce(f'>>> datasets.load_dataset({json.dumps(str(out), ensure_ascii=False)}, split="train")[0]')
    for column, value in datasets.load_dataset(str(out), split="train").with_format("numpy")[0].items():
        shown = f"{value.dtype} array of shape {value.shape}" if np.ndim(value) > 1 else value
        click.echo(f"{column:>16}: {shown}")
