"""`shardsmith list`."""

import json

import click

from .catalog import installed_sections, section_of, summary_of


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the options of each.")
def list_installed(as_json: bool) -> None:
    """Show the installed builders, processors and formats."""
    from shardsmith.formats import FORMATS, format_named

    found: dict[str, dict[str, dict[str, object]]] = {"builders": {}, "processors": {}}
    for section in [*installed_sections(), section_of("processor", "none")]:
        if section.kind != "engine":
            entry = {"summary": section.summary, "options": [one.spellings[0] for one in section.flags]}
            default = {"processor": section.default_processor} if section.kind == "builder" else {}
            found[f"{section.kind}s"][section.name] = {**entry, **default}
    found["formats"] = {name: {"summary": summary_of(format_named(name))} for name in FORMATS}
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    page = click.get_current_context().make_formatter()
    width = max(len(name) for entries in found.values() for name in entries)
    for kind, entries in found.items():
        with page.section(click.style(kind.capitalize(), bold=True)):
            page.write_dl([(name.ljust(width), _describe(entry)) for name, entry in entries.items()])
    page.write_paragraph()
    page.write_text("For the options of one: shardsmith build --builder NAME --help, or --processor NAME.")
    click.echo(page.getvalue(), nl=False)


def _describe(entry: dict[str, object]) -> str:
    return str(entry["summary"]) + (f" [processor: {entry['processor']}]" if "processor" in entry else "")
