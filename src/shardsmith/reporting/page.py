"""`shardsmith report`: one HTML page about a dataset, which needs nothing but itself."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from ..dataset.account import heading, stored_account
from ..dataset.opening import opened
from ..dataset.reading import BuiltRows
from ..dataset.stored import StoredDataset
from ..errors import ShardsmithError, plural
from ..storage.columns import type_name
from ..storage.files import write_anew
from ..storage.paths import is_remote, location
from .cards import card_of, shortened
from .charts import balances, histograms, number
from .examples import GROUPS_WITH_A_PREVIEW, gallery, keys_of, previewed, reasons
from .overlaps import COPIES, LEAKS, VARIANTS
from .totals import add_up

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
        dataset, named = StoredDataset(folder), location(out)
        page = _page(dataset, named.name)
        inside = named / f"{dataset.format.own_prefix}report.html"
        default = Path(f"{named.name}-report.html").absolute() if is_remote(named) else inside
        path = location(file) if file else default
        try:
            if not is_remote(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            content = _CONTROLS.sub("\ufffd", page).encode()
            # A link elsewhere is the user's own, such as /dev/stdout.
            if not is_remote(path) and not is_remote(named) and path.parent.samefile(named):
                write_anew(path, content)
            else:
                path.write_bytes(content)
        except OSError as error:
            cause = error.strerror or error
            raise ShardsmithError(f"{path} cannot be written: {cause}. Name another file with -o.") from None
    return path


def _page(dataset: StoredDataset, name: str) -> str:
    out, manifest, features = dataset.out, dataset.manifest, dataset.format.features
    summary = manifest.summary()
    stored = {key: dataset.split(key, decode=False) for key, its in summary["splits"].items() if its["rows"]}
    splits = {key: BuiltRows(split) for key, split in stored.items()}
    measures, classes, findings = add_up(out, manifest)
    previews = {(split, at): card_of(splits[split][at], features) for split, at in previewed(findings)}
    return _template().render(
        name=name,
        summary=summary,
        recipe=manifest.recipe,
        columns={column: type_name(feature) for column, feature in features.items()},
        histograms=histograms(measures),
        balances=balances(classes, features),
        totals={name: sum(own.total for own in by_split.values()) for name, by_split in measures.items()},
        findings=findings,
        previews=previews,
        keys=keys_of(out, stored, findings),
        reasons=reasons(out, manifest),
        account=stored_account(out),
        gallery=gallery(splits, features),
    )


def _share(part: float, whole: float) -> str:
    return "under 0.1%" if 0 < part < whole / 1000 else f"{round(100 * part / (whole or 1), 1):g}%"


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=number, counted=plural, share=_share, shortened=shortened)
    templates.filters["looked_up"] = lambda key, mapping: mapping[key]
    templates.globals.update(COPIES=COPIES, VARIANTS=VARIANTS, LEAKS=LEAKS, PREVIEWED=GROUPS_WITH_A_PREVIEW)
    templates.globals["unused_heading"] = heading
    return templates.get_template("page.html")
