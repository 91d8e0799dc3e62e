"""Peers that load torch, each imported when a test first uses it. Mark that test with `pytest.mark.torch`.

Every test process collects every module, and builds fork. With these loaded, a fork is several times dearer.
"""

from pkgutil import resolve_name


class Lazy:
    """Stands for a module, or with `module:name` for a function or class in it."""

    def __init__(self, name):
        # Without the colon, a submodule's ImportError would come out as an AttributeError.
        self._name = name if ":" in name else f"{name}:"

    def __getattr__(self, attribute):
        # pytest asks all that it collects for `__test__` and the like.
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(resolve_name(self._name), attribute)

    def __call__(self, *args, **kwargs):
        return resolve_name(self._name)(*args, **kwargs)


lightning = Lazy("lightning")
torch = Lazy("torch")
torchvision = Lazy("torchvision")
transformers = Lazy("transformers")
webdataset = Lazy("webdataset")
