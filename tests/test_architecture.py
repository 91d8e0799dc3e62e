"""What import-linter cannot see: the imports of the scripts, and what is loaded at run time."""

import ast
import inspect
from importlib import import_module

import datasets
import pytest
from support.outputs import ROOT, python
from support.speech import common_voice

from shardsmith.building import registry
from shardsmith.options import declared


def imports(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, name.name, None) for name in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, "." * node.level + (node.module or ""), name.name) for name in node.names)


def test_the_package_imports_no_builder_processor_or_command():
    for path, module, name in imports("src"):
        parts = f"{module}.{name}".removeprefix("shardsmith").strip(".").split(".")
        is_ours = module.startswith((".", "shardsmith"))
        is_workers_own = module == "." and path.parent.name == "workers"
        assert not is_ours or is_workers_own or parts[0] not in ("builders", "processors", "scripts"), path


@pytest.mark.parametrize("folder", ["builders", "processors"])
def test_builders_and_processors_import_only_public_names(folder):
    faces = ["", ".collators", ".corpus", ".media"]
    public = {f"shardsmith{face}": import_module(f"shardsmith{face}").__all__ for face in faces}
    public["shardsmith.processors.person_crop"] = ["PersonCrop"]
    public["shardsmith.processors.whisper"] = ["is_english_only", "language_code"]
    for path, module, name in imports(folder):
        if module.startswith("shardsmith"):
            assert name in public.get(module, ()), (path, module, name)
        # Only within its own folder, so that a copy of that works anywhere.
        assert not module.startswith("." if path.parent.name == folder else ".."), path


def test_few_modules_lie_loose():
    assert len(list(ROOT.glob("src/shardsmith/*.py"))) <= 12


def test_no_option_takes_the_name_of_a_load_dataset_parameter():
    taken = inspect.signature(datasets.load_dataset).parameters.keys()
    for kind in ("builders", "processors"):
        for point in registry.installed(kind).values():
            assert not declared(point.load()).keys() & taken


def test_building_imports_no_torch_and_reading_imports_no_building(tmp_path, out, tiny):
    build = "import sys, shardsmith; shardsmith.build(*sys.argv[1:3], model=sys.argv[3], num_proc=1)"
    loaded = python(f"{build}; print(*sys.modules)", common_voice(tmp_path / "hi"), out, tiny).stdout.split()
    assert "av" in loaded and not {"torch", "transformers"} & set(loaded)
    loaded = python(
        "import sys, shardsmith; shardsmith.read(sys.argv[1])[0]; print(*sys.modules)", out
    ).stdout
    assert "shardsmith.dataset.reading" in loaded and "shardsmith.building" not in loaded


def test_collecting_the_tests_imports_no_torch(pytestconfig):
    assert not pytestconfig.collection_loaded_torch, "It slows every build. See tests/support/peers.py."
