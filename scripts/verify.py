"""`shardsmith verify`."""

import json
from dataclasses import asdict
from typing import Any

import click

from .flags import PATH, storage_options_flag
from .summary import size_text


@click.command()
@click.argument("out", type=PATH)
@click.option("--deep", is_flag=True, help="Also decode every sample.")
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def verify(out: str, deep: bool, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Check the files, checksums, row counts and card of the dataset in OUT.

    Each damaged, missing or stray file is named, and the exit status is then 1.
    """
    from shardsmith.engine.verify import verify as check

    verdict = check(out, deep=deep, storage_options=storage_options)
    if as_json:
        click.echo(json.dumps(asdict(verdict), indent=2))
    elif not verdict.problems:
        rows = f"{verdict.rows:,} rows{', all decoded' if deep else ''}"
        click.echo(f"{out} is sound: {verdict.files:,} files, {size_text(verdict.bytes)}, {rows}.")
    else:
        for problem in verdict.problems:
            click.echo(f"{problem.kind:8}{click.format_filename(problem.path)}: {problem.detail}")
    if count := len(verdict.problems):
        found = "1 problem" if count == 1 else f"{count:,} problems"
        raise click.ClickException(f"{out} has {found}. Run its build again to repair it.")
