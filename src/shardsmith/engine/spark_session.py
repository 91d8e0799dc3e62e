"""Gets a SparkContext: the caller's if there is one, else our own for the length of a build."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from ..errors import ShardsmithError, UsageError


def check_spark_is_installed() -> None:
    if not find_spec("pyspark"):
        raise ShardsmithError("--engine spark needs pyspark. Install it with: pip install pyspark")
    home = os.environ.get("JAVA_HOME")
    # Under spark-submit, Java is running already.
    if "PYSPARK_GATEWAY_PORT" not in os.environ and not shutil.which(
        "java", path=home and os.path.join(home, "bin")
    ):
        raise ShardsmithError(
            "--engine spark needs Java 17 or later. Install it (on Debian: apt install default-jre), "
            "and put it on PATH or set JAVA_HOME."
        )


@contextmanager
def spark_context(master: str | None, cores: int | None) -> Iterator[Any]:
    from pyspark import SparkConf, SparkContext

    if theirs := SparkContext._active_spark_context:
        if master not in (None, theirs.master):
            raise UsageError(f"A Spark session on {theirs.master} is running. Stop it, or drop --master.")
        yield theirs
        return

    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    master = master or (f"local[{cores}]" if cores and not is_submitted else None)
    settings = SparkConf().setIfMissing("spark.app.name", "shardsmith")
    settings.setIfMissing("spark.ui.showConsoleProgress", "false")
    if master:
        settings.setMaster(master)
    try:
        context = SparkContext(conf=settings)
    except Exception as error:  # py4j has no common base for what Java raises
        reason = next(iter(str(error).splitlines()[1:2] or [str(error)])).strip(": ")
        raise ShardsmithError(
            f"Spark did not start: {reason}. Check --master, and that Java is 17 or later."
        ) from None
    # Spark runs `python3`, which on this machine may be another Python than the one that has Shardsmith.
    if context.master.startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable
    try:
        yield context
    finally:
        context.stop()
