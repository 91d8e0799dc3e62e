"""Runs every `sh` and `python` block in the docs. docs/contributing.md says how to write one."""

import re

import pytest
from support.doc_examples import PAGES, examples, run
from support.doc_inputs import provide

from shardsmith.building import registry
from shardsmith.formats import FORMATS
from shardsmith.scripts.cli import commands

PAGES_WITH_TORCH = (
    "README",
    "chat-training",
    "ctc",
    "formats",
    "people",
    "speech",
    "training",
    "transcribing",
)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.torch if page in PAGES_WITH_TORCH else ()) for page in PAGES],
)
@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    found = examples(PAGES[page])
    code = "\n".join(example.code for example in found if example.is_run)
    assert not re.search(r"\b(?!file)\w+://", code), "An example with a URL must be marked as not run."
    monkeypatch.chdir(tmp_path)
    provide(code, tmp_path)
    if re.search(r"\bpush", code):
        request.getfixturevalue("hub")
    namespace = {"__name__": "example"}
    for example in found:
        run(example, namespace)


def test_no_example_escapes_by_its_language():
    for page in PAGES.values():
        found = examples(page)
        assert 2 * len(found) == page.read_text("utf-8").count("```"), page.name
        for example in found:
            assert example.language in ("sh", "python", "text", "json", "yaml", "toml"), (
                page.name,
                example.line,
            )


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, name, anchor)


def test_the_readme_links_to_every_page():
    readme = PAGES["README"].read_text("utf-8")
    assert [name for name in PAGES if name != "README" and f"(docs/{name}.md" not in readme] == []


def test_every_command_builder_processor_and_format_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES.values())
    names = [*registry.installed("builders"), *registry.installed("processors"), *FORMATS]
    wanted = [f"`{name}`" for name in names] + [f"shardsmith {name}" for name in commands.commands]
    assert [name for name in wanted if name not in text] == []
