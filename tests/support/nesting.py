"""Nested features with their values, for `st.recursive`."""

from datasets import LargeList, List, Value
from hypothesis import strategies as st


def containers(inner):
    def around(first, second):
        (feature, values), (other, others) = first, second
        values = st.none() | values
        return st.sampled_from(
            [
                (List(feature), st.lists(values, max_size=3)),
                (LargeList(feature), st.lists(values, max_size=3)),
                (List(Value("int8"), length=2), st.lists(st.integers(-128, 127), min_size=2, max_size=2)),
                # Names that a reader could take for a file's field, or for a path.
                ({"bytes": feature, "a.b": other}, st.fixed_dictionaries({"bytes": values, "a.b": others})),
            ]
        )

    return st.tuples(inner, inner).flatmap(lambda pair: around(*pair))
