"""The names, signatures and flags of every release still exist."""

import json
from itertools import zip_longest

import pytest
from support import surface
from support.stored import STORED

from shardsmith.building.settings import RESERVED, BuildSettings
from shardsmith.options import declared, flag

pytestmark = pytest.mark.torch

RELEASES = {path.parent.name: json.loads(path.read_text()) for path in STORED.glob("releases/*/surface.json")}
each_release = pytest.mark.parametrize("released", RELEASES.values(), ids=RELEASES)


def takes_the_calls_of(then, now):
    def positional(parameters):
        return [name for name, kind, _ in parameters if "POSITIONAL" in kind]

    places = zip_longest(positional(then), positional(now))
    added = [one for one in now if one not in then]
    return (
        all(old in (None, new) for old, new in places)
        and all(one in now for one in then)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_the_check_tells_a_break_from_an_addition():
    a, b, c = (
        ["a", "POSITIONAL_OR_KEYWORD", None],
        ["b", "POSITIONAL_OR_KEYWORD", "1"],
        ["c", "KEYWORD_ONLY", "2"],
    )
    assert takes_the_calls_of([a], [a, b, c])
    for now in ([a], [b, a], [a, [*b[:2], "3"]], [a, b, [*c[:2], None]]):
        assert not takes_the_calls_of([a, b], now)


@each_release
def test_names_signatures_and_options(released):
    for name, then in released["names"].items():
        now = surface.described(name)
        assert takes_the_calls_of(then.get("parameters", []), now.get("parameters", [])), name
        assert then.get("default") == now.get("default"), name
        assert set(then.get("choices", [])) <= set(now.get("choices", [])), name


@each_release
def test_commands_flags_builders_and_processors(released, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    now = dict(surface.flags())
    for command, flags in released["flags"].items():
        assert flags.items() <= now[command].items(), command
    assert released["installed"].items() <= surface.installed().items()


def test_no_name_is_reserved_that_a_script_of_the_first_release_could_use():
    assert set(map(flag, RESERVED)) <= RELEASES["2a6ff34"]["flags"]["shardsmith build"].keys()
    assert declared(BuildSettings).keys() >= RESERVED
