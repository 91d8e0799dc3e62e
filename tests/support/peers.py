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
        return getattr(self._resolve(), attribute)

    def __call__(self, *args, **kwargs):
        return self._resolve()(*args, **kwargs)

    def _resolve(self):
        try:
            return resolve_name(self._name)
        except ModuleNotFoundError as error:
            from .needs import need_what_failed_to_import

            # At once, or Hypothesis would spend minutes on shrinking the error.
            need_what_failed_to_import(error)
            raise


lightning = Lazy("lightning")
torch = Lazy("torch")
torchvision = Lazy("torchvision")
transformers = Lazy("transformers")
webdataset = Lazy("webdataset")
