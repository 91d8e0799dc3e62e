import pytest


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    """Writes one file over and over, so that a property test can use it."""
    path = tmp_path_factory.mktemp("saved") / "a.json"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
