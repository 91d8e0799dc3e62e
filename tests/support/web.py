"""A loopback server that answers in the ways of the web."""

import gzip
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from .conversations import picture

PICTURE = picture(size=(56, 56))


class Handler(BaseHTTPRequestHandler):
    """The first folder of a path says how to answer."""

    def do_GET(self):
        self.server.asked[self.path] += 1
        with suppress(ConnectionError):
            getattr(self, f"answer_{urlsplit(self.path).path.split('/')[1]}")()

    def send(self, status=200, body=None, **headers):
        body = self.server.files.get(self.path.rpartition("/")[2], PICTURE) if body is None else body
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def answer_good(self):
        self.send()

    def answer_together(self):
        if len(self.server.asked) >= 4:
            self.server.together.set()
        self.send(200 if self.server.together.wait(20) else 404, self.path.encode())

    def answer_busy(self):
        self.send(200 if self.server.asked[self.path] > 2 else 429, Retry_After="0")

    def answer_down(self):
        self.send(200 if self.server.fixed else 503)

    def answer_gone(self):
        self.send(404)

    def answer_moved(self):
        self.send(302, Location="/good/a.png")

    def answer_to(self):
        self.send(302, Location=parse_qs(urlsplit(self.path).query)["url"][0])

    def answer_robots(self):
        self.send(X_Robots_Tag=unquote(self.path.split("/")[2]))

    def answer_disguised(self):
        self.send(body=b"\n<?xml version='1.0'?><h1>Not found</h1>", Content_Type="image/jpeg")

    def answer_chunks(self):
        self.send(body=b"5\r\nhello\r\n", Content_Length=None, Transfer_Encoding="chunked")
        time.sleep(0.05)
        self.wfile.write(b"zz\r\n")

    def answer_headers(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nServer: ")
        while not self.server.done.wait(0.01):
            self.wfile.write(b".")

    def answer_garbage(self):
        self.wfile.write(b"SSH-2.0\r\n\r\n")

    def answer_slow(self):
        self.server.open.add(self)
        self.server.most_open = max(self.server.most_open, len(self.server.open))
        time.sleep(0.02)
        self.server.open.remove(self)
        self.send()

    def answer_circle(self):
        self.send(302, Location=self.path)

    def answer_cut(self):
        self.send(Content_Length=len(PICTURE) + 1)

    def answer_page(self):
        self.send(Content_Type="text/html; charset=utf-8")

    def answer_empty(self):
        self.send(body=b"")

    def answer_large(self):
        self.send(Content_Length=10**12)

    def answer_unannounced(self):
        self.send(body=bytes(200_000), Content_Length=None)

    def answer_packed(self):
        self.send(body=gzip.compress(bytes(200_000)), Content_Encoding="gzip")

    def answer_silent(self):
        self.server.waiting.set()
        self.server.done.wait(120)

    def answer_drip(self):
        self.send(Content_Length=None)
        while not self.server.done.wait(0.01):
            self.wfile.write(b".")

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(host="127.0.0.1", tls=None):
    with Server((host, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.url = f"http{'s' * bool(tls)}://{host}:{server.server_port}"
        server.asked, server.fixed, server.files = Counter(), False, {}
        server.together, server.done = threading.Event(), threading.Event()
        server.waiting, server.open, server.most_open = threading.Event(), set(), 0
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.done.set()
            server.shutdown()
            thread.join()
