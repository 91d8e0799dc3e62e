"""`shardsmith report`."""

from typing import Any

import click

from .flags import PATH, storage_options_flag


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
