"""Python takes modules apart at exit, and only then closes the iterations that a script left unfinished."""

import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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


class Ranges(SimpleHTTPRequestHandler):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        content = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    # A mix makes 64 requests at once, and each that finds the queue full waits a second.
    request_queue_size = 128


def test_a_script_that_ends_in_mid_epoch_prints_nothing(places):
    folder, names = places["six"].parent, ("parquet", "webdataset", "six/000.tar")
    with Server(("127.0.0.1", 0), partial(Ranges, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        roots = (folder, f"http://127.0.0.1:{server.server_port}")
        sources = json.dumps([f"{root}/{name}" for root in roots for name in names])
        done = subprocess.run([sys.executable, "-c", SCRIPT, sources], capture_output=True, text=True)
        server.shutdown()
    assert (done.returncode, done.stderr) == (3, "")
