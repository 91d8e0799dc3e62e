"""The package as a user gets it: built from a git URL, and installed with its declared dependencies alone."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.needs import need
from support.outputs import ROOT, rejects

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]
# The modules that may fail to import without an extra.
NEED_AN_EXTRA = {
    *(f"shardsmith.training.{name}" for name in ("loader", "default_collate", "trainer")),
    *(f"shardsmith.engines.{name}" for name in ("ray", "slurm", "spark")),
    *("shardsmith.lightning", "shardsmith.processors.transcribe.recognizer"),
}


def run(*command, **options):
    outside = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTHON"))}
    done = subprocess.run(command, capture_output=True, text=True, env=outside, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sources():
    """Each file's name in the wheel, and its path."""
    return {
        f"{package.replace('.', '/')}/{path.relative_to(ROOT / folder).as_posix()}": path
        for package, folder in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")
    }


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """From a repository of the working files, so that one which .gitignore hides is missed."""
    repository, wheels = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("wheels")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, repository / folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "All"]):
        run(*git, *step, cwd=repository)
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--wheel-dir", wheels]
    run(sys.executable, "-m", "pip", "wheel", *flags, f"git+{repository.as_uri()}")
    (built,) = wheels.iterdir()
    return built


@pytest.fixture(scope="module")
def installed(wheel):
    """The `bin` of an environment that has the declared dependencies, with this wheel in it."""
    need("wheel")
    home = ROOT / ".venv-wheel/bin"
    run(home / "python", "-m", "pip", "install", "--no-deps", "--no-index", "--force-reinstall", wheel)
    return home


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == set(sources())


def test_every_import_is_declared():
    """Also those inside functions, and those that another dependency happens to bring."""
    extras = PROJECT["project"]["optional-dependencies"]
    lines = [line for name, extra in extras.items() if name not in ("dev", "bench", "ci") for line in extra]
    declared = {
        canonicalize_name(Requirement(line).name) for line in PROJECT["project"]["dependencies"] + lines
    }
    providers, undeclared = packages_distributions(), set()
    for path in filter(lambda path: path.suffix == ".py", sources().values()):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            modules = [name.name for name in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            for top in {module.partition(".")[0] for module in modules} - sys.stdlib_module_names:
                # An extra that is not installed goes by its module's name.
                if not {*map(canonicalize_name, providers.get(top, [top]))} & {*declared, "shardsmith"}:
                    undeclared.add((top, path.name))
    # `lightning` brings `pytorch_lightning`, its older name.
    assert not {found for found in undeclared if found[0] not in ("shardsmith", "pytorch_lightning")}


def test_the_demo_and_load_dataset_work_outside_the_checkout_without_torch(installed, tmp_path):
    printed = run(installed / "shardsmith", "demo", cwd=tmp_path)
    assert "float32 array of shape (80, 3000)" in printed
    folder = tmp_path / "demo-output"
    assert sum(path.stat().st_size for path in (folder / "en").rglob("*")) < 1_000_000
    assert [reject["reason"] for reject in rejects(folder / "dataset")] == ["empty_media", "missing_media"]

    code = f"""
import importlib, importlib.util, pkgutil, sys
import shardsmith
from datasets import load_dataset

assert shardsmith.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
for module in pkgutil.walk_packages(shardsmith.__path__, "shardsmith."):
    if module.name not in {NEED_AN_EXTRA}:
        importlib.import_module(module.name)
rows = load_dataset("shardsmith:common_voice", data_dir="demo-output/en", model="openai/whisper-tiny")
built = load_dataset("demo-output/dataset")
assert rows["test"].to_list() == built["test"].to_list()
print(rows.num_rows)
"""
    assert (
        run(installed / "python", "-c", code, cwd=tmp_path) == "{'train': 22, 'validation': 4, 'test': 4}\n"
    )
