"""`shardsmith report`: one HTML page about a dataset, which needs nothing but itself."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from datasets import Features

from ..dataset.manifest import Manifest
from ..dataset.opening import opened
from ..dataset.statistics import SPEAKER
from ..errors import ShardsmithError
from ..formats import format_named
from ..storage.columns import type_name
from ..storage.paths import is_remote, location
from .cards import Card, shortened
from .charts import balances, histograms, number
from .examples import Examples
from .overlaps import COPIES, LEAKS, VARIANTS, Finding
from .tally import tally

_GROUPS_WITH_A_PREVIEW, _COMPARED_ROWS = 4, 3
# HTML has no way to write these.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def write_report(
    out: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Path:
    """Returns the path of the page."""
    with opened(out, storage_options) as folder:
        manifest, named = Manifest.of(folder), location(out)
        page = _templates().get_template("page.html").render(_context(folder, manifest), name=named.name)
        path = location(file) if file else _default_path(named, manifest)
        try:
            if not is_remote(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_CONTROLS.sub("\ufffd", page).encode())
        except OSError as error:
            cause = error.strerror or error
            raise ShardsmithError(f"{path} cannot be written: {cause}. Name another file with -o.") from None
    return path


def _default_path(out: Path, manifest: Manifest) -> Path:
    if is_remote(out):
        return Path(f"{out.name}-report.html").absolute()
    return out / f"{format_named(manifest.format).own_prefix}report.html"


def _context(out: Path, manifest: Manifest) -> dict[str, Any]:
    # First, since it checks that this release knows the format.
    examples = Examples(out, manifest)
    features, totals = Features.from_dict(manifest.features), tally(out, manifest)
    findings = totals.findings if totals else {}
    groups = [group for finding in findings.values() for group in finding.largest]
    return {
        "summary": manifest.summary(),
        "recipe": manifest.recipe,
        "columns": {name: type_name(feature) for name, feature in features.items()},
        "histograms": histograms(totals) if totals else [],
        "balances": balances(totals, features) if totals else [],
        "seconds": sum(own.total for own in totals.measures.get("duration", {}).values()) if totals else 0,
        "findings": findings if totals else None,
        "previews": _previews(examples, findings),
        "keys": examples.keys(place for group in groups for place in group.examples),
        "reasons": examples.reasons(),
        "gallery": examples.gallery(),
    }


def _previews(examples: Examples, findings: Mapping[str, Finding]) -> dict[tuple[str, int], Card]:
    """A row of each of the largest groups, or several where the point is that they differ."""
    places = {
        place
        for kind, finding in findings.items()
        if kind != SPEAKER
        for group in finding.largest[:_GROUPS_WITH_A_PREVIEW]
        for place in group.examples[: _COMPARED_ROWS if kind == VARIANTS else 1]
    }
    return {place: examples.card(*place) for place in sorted(places)}


def _counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _share(part: float, whole: float) -> str:
    return "under 0.1%" if 0 < part < whole / 1000 else f"{round(100 * part / (whole or 1), 1):g}%"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=number, counted=_counted, share=_share, shortened=shortened)
    templates.filters["looked_up"] = lambda key, mapping: mapping[key]
    templates.globals.update(COPIES=COPIES, VARIANTS=VARIANTS, LEAKS=LEAKS, PREVIEWED=_GROUPS_WITH_A_PREVIEW)
    return templates
