import pytest
from datasets import Features, Value
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from shardsmith import Builder, Record, ShardsmithError
from shardsmith.building.keys import safe_key


def test_when_only_other_splits_have_rows_the_error_names_them(tmp_path, out):
    class OnlyExtra(Builder):
        def columns(self):
            return Features(n=Value("int32"))

        def other_splits(self):
            return ["extra"]

        def records(self, split):
            return iter([Record("a", {"n": 1})] if split == "extra" else [])

    with pytest.raises(ShardsmithError, match=r"lists no rows\. Pass --split with one of: extra"):
        shardsmith.build(tmp_path, out, builder=OnlyExtra)


@given(st.text("ab9_-.\n", min_size=1, max_size=4), st.sampled_from([0, 156, 157, 158, 159, 160]))
def test_a_key_is_kept_exactly_when_it_is_safe(start, padding):
    name = start + "x" * padding
    is_safe = len(name) <= 160 and not name.startswith(("-", "__")) and not {".", "\n"} & set(name)
    assert (safe_key(name) == name) == is_safe
