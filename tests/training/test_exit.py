"""Python takes modules apart at exit, and only then closes the iterations that a script left unfinished."""

import json
import subprocess
import sys

from support.needs import need
from support.served_folder import served

# One process leaves them all behind, since each import of torch takes seconds.
SCRIPT = """
import json, sys
import shardsmith

mix = shardsmith.Mix(sources := json.loads(sys.argv[1]), 24)
loader = mix.loader(6, 0)
next(iter(loader))
for batch in loader:
    break
held = [iter(mix), iter(mix.loader(6, 0)), iter(mix.loader(6, 1)), iter(shardsmith.read(sources[0]))]
for iterator in held:
    next(iterator)
# What a module holds goes last of all.
sys.held = held
for batch in mix.loader(6, 1):
    sys.exit(3)
"""


def test_a_script_that_ends_in_mid_epoch_prints_nothing(places):
    need("torch")
    folder, names = places["six"].parent, ("parquet", "webdataset", "six/000.tar")
    with served(folder) as url:
        sources = json.dumps([f"{root}/{name}" for root in (folder, url) for name in names])
        done = subprocess.run([sys.executable, "-c", SCRIPT, sources], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "")
