"""The options that a dataset was built with, in full.

The manifest is published, so it has a local path by its last name alone. This lies beside it, and is never
pushed.
"""

import json
from pathlib import Path
from typing import Any, TypedDict

from ..formats.receipts import STATE_FOLDER
from ..storage.files import digest
from .manifest import Manifest

RECIPE_PATH = f"{STATE_FOLDER}/recipe.json"


class Recipe(TypedDict):
    options: dict[str, Any]
    """Keywords of `shardsmith.build`, as JSON."""
    remarks: dict[str, str]
    """On those of them that are not known, or that the build must find again."""
    model: str | None
    """The folder or Hub name of the tokenizer that made the rows' token ids."""


def recipe_text(recipe: Recipe, manifest: Manifest) -> str:
    return json.dumps({**recipe, "dataset": _identity(manifest)}, indent=1) + "\n"


def stored_recipe(out: Path, manifest: Manifest) -> Recipe | None:
    """None where it is not known, as for a copy from the Hub or a dataset of an earlier release."""
    try:
        stored = json.loads((out / RECIPE_PATH).read_bytes())
        # An earlier release leaves the file as it is when it builds here, and so does a publish that stops.
        if stored["dataset"] != _identity(manifest):
            return None
        remarks = {name: str(remark) for name, remark in stored["remarks"].items()}
        model = str(stored["model"]) if stored["model"] else None
        return Recipe(options=dict(stored["options"]), remarks=remarks, model=model)
    except (FileNotFoundError, AttributeError, KeyError, TypeError, ValueError):
        return None


def _identity(manifest: Manifest) -> str:
    return digest([manifest.recipe, [receipt.fingerprint for receipt in manifest.receipts()]])
