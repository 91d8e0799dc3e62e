"""A real S3 server on loopback, in a process of its own."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import fsspec

# moto's S3 alone. Its own command lists all its services on disk at each request, to choose among them.
SERVE = """
import gc, sys
gc.set_threshold(50_000)
from moto.server import MotoRequestHandler, create_backend_app, run_simple
app = create_backend_app("s3")
run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True, request_handler=MotoRequestHandler)
"""


@contextmanager
def s3_server():
    """Gives the storage options that reach it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-c", SERVE, str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while True:
            assert server.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "dummy", "secret": "dummy-secret"}
        fsspec.filesystem("s3", **options).mkdir("bucket")
        yield options
    finally:
        server.kill()
        server.wait()
