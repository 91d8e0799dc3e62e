"""`shardsmith mix`."""

import json

import click

from .summary import table_lines

_HEADINGS = ("Source", "Samples", "Share", "Drawn per epoch", "Passes per epoch")


@click.command()
@click.argument("config")
@click.option("--epoch-size", type=click.IntRange(1), help="Samples in an epoch, over all ranks.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def mix(config: str, epoch_size: int | None, as_json: bool) -> None:
    """Show the size, share and passes per epoch of each source in the YAML file CONFIG.

    Other people's tars are indexed on the way, so training starts at once.
    """
    from shardsmith.training.config import read_config

    mixed = read_config(config, epoch_size).mix()
    sources = mixed.summary()
    if as_json:
        click.echo(json.dumps({"epoch_size": len(mixed), "sources": sources}, indent=2))
        return
    rows = [_HEADINGS] + [
        (
            source["name"],
            f"{source['size']:,}",
            f"{source['share']:.2%}",
            f"{source['samples_per_epoch']:,}",
            f"{passes:,.2f}" if (passes := source["passes_per_epoch"]) >= 0.1 else f"{passes:.2g}",
        )
        for source in sources
    ]
    click.echo("\n".join(table_lines(rows)))
    click.echo(f"An epoch is {len(mixed):,} samples, over all ranks.")
