"""Gives back the names that a script for `datasets` 2 uses, and later releases no longer have."""

import functools
import sys
from types import ModuleType
from typing import Any

import datasets

_TEMPLATE_IN = {
    "audio_classification": "AudioClassification",
    "automatic_speech_recognition": "AutomaticSpeechRecognition",
    "base": "TaskTemplate",
    "image_classification": "ImageClassification",
    "language_modeling": "LanguageModeling",
    "question_answering": "QuestionAnsweringExtractive",
    "summarization": "Summarization",
    "text_classification": "TextClassification",
}
_MOVED_FROM_UTILS = ("DownloadConfig", "DownloadManager", "DownloadMode")


class _Template:
    """It told `prepare_for_task` how to rename columns, and never changed the rows that were loaded."""

    def __init__(self, *_: Any, **columns: Any) -> None:
        vars(self).update(columns)

    def align_with_features(self, features: Any) -> "_Template":
        return self


@functools.cache
def restore_names() -> None:
    """For good, since a script's methods use them long after its import."""
    if not hasattr(datasets, "tasks"):
        templates = dict.fromkeys(_TEMPLATE_IN.values(), _Template)
        _add_module("datasets.tasks", templates)
        for module, name in _TEMPLATE_IN.items():
            _add_module(f"datasets.tasks.{module}", {name: _Template})
        vars(datasets).update(templates)
        _ignore_task_templates(datasets.DatasetInfo)
    if not hasattr(datasets.utils, "download_manager"):
        moved = {name: getattr(datasets, name) for name in _MOVED_FROM_UTILS}
        _add_module("datasets.utils.download_manager", moved)
        vars(datasets.utils).update(moved)


def _add_module(name: str, members: dict[str, Any]) -> None:
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)
    parent, _, own = name.rpartition(".")
    setattr(sys.modules[parent], own, module)


def _ignore_task_templates(info_class: Any) -> None:
    initialise = info_class.__init__

    @functools.wraps(initialise)
    def initialise_without(self: Any, *args: Any, task_templates: Any = None, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)

    info_class.__init__ = initialise_without
