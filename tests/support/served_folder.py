"""A folder on a web server that answers range requests."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Ranges(SimpleHTTPRequestHandler):
    failures = 0

    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        if Ranges.failures:
            Ranges.failures -= 1
            return self.send_error(503)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            content = file.read()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    # A mix makes 64 requests at once, and each that finds the queue full waits a second.
    request_queue_size = 128


@contextmanager
def served(folder):
    """Gives its URL."""
    with Server(("127.0.0.1", 0), partial(Ranges, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
