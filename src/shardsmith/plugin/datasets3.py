"""Accepts what `datasets` 3 did from a plain builder script, and later releases no longer do."""

import functools
from types import ModuleType
from typing import Any

import datasets


def adapt_builders(module: ModuleType) -> None:
    for member in vars(module).values():
        is_builder = isinstance(member, type) and issubclass(member, datasets.GeneratorBasedBuilder)
        if is_builder and member.__module__ == module.__name__ and "_generate_examples" in vars(member):
            _adapt(member)


def _adapt(builder_class: Any) -> None:
    initialise, generate = builder_class.__init__, builder_class._generate_examples

    @functools.wraps(initialise)
    def initialise_without_trust(self: Any, *args: Any, trust_remote_code: Any = None, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)

    @functools.wraps(generate)
    def generate_as_declared(self: Any, *args: Any, **kwargs: Any) -> Any:
        for key, example in generate(self, *args, **kwargs):
            yield key, _as_declared(example, self.info.features)

    builder_class.__init__, builder_class._generate_examples = initialise_without_trust, generate_as_declared


def _as_declared(value: Any, feature: Any) -> Any:
    """`Sequence({...})` declares a dict of lists, and took a list of dicts for it too."""
    if isinstance(feature, dict) and isinstance(value, list | tuple):
        value = {name: [item.get(name) for item in value] for name in feature}
    if isinstance(feature, dict) and isinstance(value, dict):
        return {name: _as_declared(item, feature.get(name)) for name, item in value.items()}
    is_nested = isinstance(feature, datasets.List) and isinstance(feature.feature, dict | datasets.List)
    if is_nested and isinstance(value, list):
        return [_as_declared(item, feature.feature) for item in value]
    return value
