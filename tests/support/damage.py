"""Files as bad disks, cut downloads and careless edits leave them."""

from hypothesis import strategies as st

# Sizes and counts at their extremes find more than random bytes do.
_PATCHES = st.binary(max_size=4) | st.sampled_from([b"\xff" * 8, b"\0" * 8, b"\xff\xff\xff\x7f", b"\x80"])


@st.composite
def damaged(draw, *originals):
    """One of `originals`, with bytes changed, added or dropped in up to three places, and perhaps cut."""
    content = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, min(80, len(content))) | st.integers(0, len(content)))
        patch = draw(_PATCHES)
        content = content[:at] + patch + content[at + draw(st.sampled_from([len(patch), len(patch), 0, 3])) :]
    return content[: draw(st.none() | st.integers(0, len(content)))]
