"""The commands on a built dataset: `info`, `verify`, `report` and `push`."""

import json
from dataclasses import asdict
from typing import Any

import click

import shardsmith

from .flags import PATH, storage_options_flag
from .summary import describe_dataset, describe_push, size_text


@click.command()
@click.argument("out", type=PATH)
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(out: str, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Show the splits, sizes and rejects of the dataset in OUT."""
    summary = shardsmith.info(out, storage_options=storage_options)
    click.echo(json.dumps(summary, indent=2) if as_json else describe_dataset(summary, out))


@click.command()
@click.argument("out", type=PATH)
@click.option("--deep", is_flag=True, help="Also decode every sample.")
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def verify(out: str, deep: bool, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Check the files, checksums, row counts and card of the dataset in OUT.

    Each damaged, missing or stray file is named, and the exit status is then 1.
    """
    from shardsmith.dataset.verify import verify as check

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


@click.command()
@click.argument("out", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="Where to write the page. [default: OUT/report.html; for a URL, NAME-report.html here]",
)
@storage_options_flag
def report(out: str, output: str | None, storage_options: dict[str, Any] | None) -> None:
    """Write one HTML page about the dataset in OUT: charts, examples, rejects, duplicates and leakage."""
    from shardsmith.reporting.page import write_report

    click.echo(write_report(out, output, storage_options=storage_options))


@click.command()
@click.argument("out", type=PATH)
@click.argument("repo")
@click.option("--private/--public", default=None, help="Who can see a new repo. [default: private]")
@click.option("--revision", metavar="BRANCH", help="It is created if need be. [default: main]")
@click.option("--config-name", default="default", metavar="NAME", help="The repo's other configs are kept.")
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def push(out: str, repo: str, as_json: bool, **options: Any) -> None:
    """Upload the dataset in OUT to REPO, such as user/name, on the Hugging Face Hub.

    Run it again to continue an interrupted push. It sends only what the repo lacks.
    """
    summary = shardsmith.push(out, repo, **options)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        click.echo(describe_push(summary, shardsmith.info(out, storage_options=options["storage_options"])))
