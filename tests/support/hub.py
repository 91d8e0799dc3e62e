"""A stand-in for the Hub on loopback: the part of its protocol that the real clients use, with faults."""

import base64
import hashlib
import json
import re
import select
import struct
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub
import pyarrow as pa
import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK
from huggingface_hub.utils._xet import abort_xet_session

WRITE_TOKEN, READ_TOKEN = "hf_write", "hf_read"
LFS_SUFFIXES = (".parquet", ".arrow", ".tar", ".npy", ".sqlite")
REPO = r"(?P<repo>[^/]+/[^/]+?)"

LICENSES = ("apache-2.0", "cc-by-4.0", "cc0-1.0", "mit", "other")
WINDOW, HOUR = 300, 3600
# Faults: the request is ignored or carried out, and no answer comes; or the connection is closed.
SILENCE, LOST_ANSWER, HANG_UP = "silence", "lost answer", "hang up"


class Refusal(Exception):
    def __init__(self, status, code=None, **content):
        self.status, self.code, self.content = status, code, content or {"error": code or "Refused"}


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    log: list = field(default_factory=list)
    """The operations of each commit that a client made."""

    def files(self, revision="main"):
        if (commit := self.branches.get(revision, revision)) not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return self.commits[commit]

    def commit(self, files, branch="main"):
        commit = hashlib.sha1(repr([id(self), len(self.commits), files]).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.repos, self.objects, self.uploads = {}, {}, []
        self.faults = {}
        """Handler name to what its next calls meet: a status, a fault, None, or a function to run first."""
        self.xorbs, self.calls = {}, Counter()
        self.limits = {"api": 1000, "resolvers": 5000, "commits": 128}
        """Requests in five minutes, and commits in an hour, as a free account has them."""
        self.now, self.used = 0, Counter()
        """The clock stands still, unless a test moves it."""

    def spend(self, kind, window):
        """What is left of a limit after one more use, and the seconds until its window ends."""
        self.used[kind, self.now // window] += 1
        return self.limits[kind] - self.used[kind, self.now // window], int(window - self.now % window)

    def create(self, name, files=(), private=False):
        self.repos[name] = Repo(private)
        self.repos[name].commit({".gitattributes": b"*.parquet filter=lfs\n", **dict(files)})
        return self.repos[name]


def talk_to(server, monkeypatch, tmp_path):
    """Points this process, and those that it starts, at the stand-in alone."""
    server.reset()
    environment = {"HF_ENDPOINT": server.url, "HF_TOKEN": WRITE_TOKEN, "HF_HOME": str(tmp_path / "home")}
    for name, value in {
        **environment,
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0",
    }.items():
        monkeypatch.setenv(name, value)
    constants = huggingface_hub.constants
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    for module, name, value in [
        (constants, "ENDPOINT", server.url),
        (constants, "HUGGINGFACE_CO_URL_TEMPLATE", template),
        (constants, "HF_HUB_CACHE", str(tmp_path / "home/hub")),
        (constants, "HF_TOKEN_PATH", str(tmp_path / "home/token")),
        (constants, "HF_HUB_DISABLE_XET", True),
        (constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False),
        (datasets.config, "HF_ENDPOINT", server.url),
        # When a load fails, `datasets` falls back on any cache of that name.
        (datasets.config, "HF_DATASETS_CACHE", tmp_path / "home/datasets"),
        (datasets.config, "USE_PARQUET_EXPORT", False),
    ]:
        monkeypatch.setattr(module, name, value)
    huggingface_hub.HfFileSystem.clear_instance_cache()
    return server


def use_xet(monkeypatch, tmp_path):
    """After `talk_to`: uploads go through the real hf_xet, with none of its own retries."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_XET_CACHE", str(tmp_path / "xet"))
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    monkeypatch.setenv("HF_XET_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_MAX_ATTEMPTS", "0")
    # A session reads those when it starts.
    abort_xet_session()


def chunks_of(xorb):
    """Xet stores blocks of chunks. Each is plain, LZ4, or LZ4 of every fourth byte in turn."""
    chunks, at = [], 0
    while at < len(xorb):
        stored, size = (int.from_bytes(xorb[at + start : at + start + 3], "little") for start in (1, 5))
        scheme, content = xorb[at + 4], xorb[at + 8 : at + 8 + stored]
        content = pa.decompress(content, size, "lz4", asbytes=True) if scheme else content
        if scheme == 2:
            grouped, content = content, bytearray(size)
            for lane in range(4):
                count = len(content[lane::4])
                content[lane::4], grouped = grouped[:count], grouped[count:]
        chunks.append(bytes(content))
        at += 8 + stored
    return chunks


def files_of(shard, xorbs):
    """A Xet shard lists each file as ranges of chunks, in records of 48 bytes."""
    records = (shard[at : at + 48] for at in range(48, len(shard), 48))
    while (head := next(records))[:32] != b"\xff" * 32:
        flags, count = struct.unpack_from("<2I", head, 32)
        ranges = [struct.unpack("<4Q8x2I", next(records)) for _ in range(count)]
        for _ in range(count * (flags >> 31) + (flags >> 30 & 1)):
            next(records)
        yield b"".join(
            chunk
            for *words, start, end in ranges
            for chunk in xorbs["".join(f"{word:016x}" for word in words)][start:end]
        )


def check_card(content):
    """Some of the Hub's rules. It reads YAML 1.2, where `no` is a word and only `false` is not."""
    found = REGEX_YAML_BLOCK.search(content.removeprefix("\ufeff"))
    header = (found and yaml.load(found[2], yaml.BaseLoader)) or {}
    problems = [
        (header.get("license", "mit") not in LICENSES, f'"license" must be one of [{", ".join(LICENSES)}]'),
        ("false" in header.get("language", []), '"language[0]" must be a string'),
        (
            any("config_name" not in config for config in header.get("configs", [])),
            '"configs[0].config_name" is required',
        ),
    ]
    if errors := [{"message": message} for is_wrong, message in problems if is_wrong]:
        raise Refusal(400, errors=errors, warnings=[])


def describe(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": blob_id(content)}
    if path.endswith(LFS_SUFFIXES):
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def entries(files):
    folders = {path[:at] for path in files for at, letter in enumerate(path) if letter == "/"}
    listed = [{"type": "directory", "path": folder, "oid": "0" * 40, "size": 0} for folder in sorted(folders)]
    return listed + [describe(path, content) for path, content in sorted(files.items())]


ROUTES = [
    ("POST", "/api/repos/create", "create"),
    ("POST", "/api/validate-yaml", "validate"),
    ("POST", f"/api/datasets/{REPO}/branch/(?P<revision>.+)", "branch"),
    ("POST", f"/api/datasets/{REPO}/preupload/(?P<revision>.+)", "preupload"),
    ("POST", f"/api/datasets/{REPO}/commit/(?P<revision>.+)", "commit"),
    ("POST", f"/api/datasets/{REPO}/paths-info/(?P<revision>.+)", "paths_info"),
    ("POST", rf"/datasets/{REPO}\.git/info/lfs/objects/batch", "lfs_batch"),
    ("PUT", "/lfs/(?P<oid>.+)", "put"),
    ("GET", f"/api/datasets/{REPO}/xet-write-token/(?P<revision>.+)", "xet_token"),
    ("POST", "/v1/xorbs/default/(?P<name>.+)", "xet_xorb"),
    ("POST", "/v1/shards", "xet_shard"),
    ("GET", f"/api/datasets/{REPO}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)", "tree"),
    ("GET", f"/api/datasets/{REPO}(?:/revision/(?P<revision>.+))?", "info"),
    ("GET", f"/datasets/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", "resolve"),
]
WRITES = {"create", "branch", "preupload", "commit", "lfs_batch", "xet_token"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply_headers, self.fault = {}, None
        try:
            with self.server.lock:
                status, content = self.dispatch()
        except Refusal as refusal:
            status, content = refusal.status, refusal.content
            self.reply_headers |= {"X-Error-Code": refusal.code} if refusal.code else {}
        if self.fault in (SILENCE, LOST_ANSWER, HANG_UP):
            # Until the client gives up. One with no time-out gets a reset in the end, and not a hung test.
            if self.fault != HANG_UP and not select.select([self.connection], [], [], 10)[0]:
                self.server.calls["waited in vain"] += 1
            self.close_connection = True
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**self.reply_headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def dispatch(self):
        for method, pattern, name in ROUTES:
            found = re.fullmatch(pattern, urlsplit(self.path).path)
            if found and method == self.command.replace("HEAD", "GET"):
                self.server.calls[name] += 1
                fault = self.fault = (self.server.faults.get(name) or [None]).pop(0)
                if fault in (SILENCE, HANG_UP):
                    return 0, b""
                if isinstance(fault, int):
                    self.reply_headers["Retry-After"] = 0
                    return fault, b"<html>The gateway is unwell</html>"
                if callable(fault):
                    fault()
                self.limit_rate(name)
                arguments = {key: unquote(value) for key, value in found.groupdict().items() if value}
                self.authorise(name, arguments.get("repo"))
                result = getattr(self, name)(**arguments)
                return result if isinstance(result, tuple) else (200, result)
        raise Refusal(404)

    def limit_rate(self, action):
        if action != "resolve" and not self.path.startswith("/api/"):
            return
        kind, limits = "resolvers" if action == "resolve" else "api", self.server.limits
        left, seconds = self.server.spend(kind, WINDOW)
        self.reply_headers["RateLimit"] = f'"{kind}";r={max(left, 0)};t={seconds}'
        self.reply_headers["RateLimit-Policy"] = f'"fixed window";"{kind}";q={limits[kind]};w={WINDOW}'
        if left < 0:
            raise Refusal(429, error="Too many requests")
        if action != "commit":
            return
        # The headers above still count requests. This wait is only in the message.
        left, seconds = self.server.spend("commits", HOUR)
        if left < 0:
            wait = "about 1 hour" if seconds >= 45 * 60 else f"{round(seconds / 60)} minutes"
            quota = f"You have exceeded the rate limit for repository commits ({limits['commits']} per hour)."
            raise Refusal(429, error=f"{quota} You can retry this action in {wait}.")

    def authorise(self, action, name):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        is_known = token in (READ_TOKEN, WRITE_TOKEN)
        if action in WRITES and token != WRITE_TOKEN:
            raise Refusal(403 if is_known else 401)
        if name and (name not in self.server.repos or (self.server.repos[name].private and not is_known)):
            raise Refusal(404 if is_known else 401, "RepoNotFound")

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or 'user'}/{asked['name']}"
        exists = name in self.server.repos
        if not exists:
            self.server.create(
                name, private=asked.get("visibility") == "private" or bool(asked.get("private"))
            )
        return 409 if exists else 200, {"url": f"{self.server.url}/datasets/{name}"}

    def validate(self):
        check_card(json.loads(self.body)["content"])
        return {"errors": [], "warnings": []}

    def branch(self, repo, revision):
        branches = self.server.repos[repo].branches
        branches.setdefault(revision, branches["main"])
        return {}

    def preupload(self, repo, revision):
        ignored = (
            self.server.repos[repo].files(revision).get(".gitignore", b"").decode().replace("*", "").split()
        )
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(LFS_SUFFIXES) else "regular" for path in paths}
        return {
            "files": [
                {"path": p, "uploadMode": modes[p], "shouldIgnore": p.endswith(tuple(ignored))} for p in paths
            ]
        }

    def lfs_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self.server.objects:
                wanted["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{wanted['oid']}"}}
        return {"objects": objects}

    def put(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400)
        self.server.objects[oid] = self.body
        self.server.uploads.append(oid)
        return {}

    def xet_token(self, repo, revision):
        token = {"casUrl": self.server.url, "accessToken": "xet", "exp": 2**32}
        names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
        self.reply_headers |= dict(zip(names, token.values(), strict=True))
        return token

    def xet_xorb(self, name):
        self.server.xorbs[name] = chunks_of(self.body)
        return {"was_inserted": True}

    def xet_shard(self):
        for content in files_of(self.body, self.server.xorbs):
            self.server.objects[oid := hashlib.sha256(content).hexdigest()] = content
            self.server.uploads.append(oid)
        return {"result": 1}

    def commit(self, repo, revision):
        target = self.server.repos[repo]
        header, *operations = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit") not in (None, target.branches[revision]):
            raise Refusal(412)
        files = dict(target.files(revision))
        for kind, value in ((operation["key"], operation["value"]) for operation in operations):
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
                if value["path"] == "README.md":
                    check_card(files["README.md"].decode())
            elif kind == "lfsFile":
                files[value["path"]] = self.server.objects[value["oid"]]
            elif kind == "deletedFolder":
                files = {
                    path: content for path, content in files.items() if not path.startswith(value["path"])
                }
            elif files.pop(value["path"], None) is None:
                raise Refusal(404, "EntryNotFound")
        commit = target.commit(files, revision)
        target.log.append([(operation["key"], operation["value"]["path"]) for operation in operations])
        return {"commitOid": commit, "commitUrl": f"{self.server.url}/datasets/{repo}/commit/{commit}"}

    def info(self, repo, revision="main"):
        target = self.server.repos[repo]
        siblings = [{"rfilename": path} for path in target.files(revision)]
        commit = target.branches.get(revision, revision)
        return {"id": repo, "sha": commit, "private": target.private, "siblings": siblings}

    def tree(self, repo, revision, folder=""):
        prefix = f"{folder}/" if folder else ""
        inside = [e for e in entries(self.server.repos[repo].files(revision)) if e["path"].startswith(prefix)]
        if not inside:
            raise Refusal(404, "EntryNotFound")
        is_recursive = "recursive=true" in self.path.lower()
        return [entry for entry in inside if is_recursive or "/" not in entry["path"].removeprefix(prefix)]

    def paths_info(self, repo, revision):
        paths = parse_qs(self.body.decode()).get("paths", [])
        return [entry for entry in entries(self.server.repos[repo].files(revision)) if entry["path"] in paths]

    def resolve(self, repo, revision, path):
        target = self.server.repos[repo]
        files = target.files(revision)
        self.reply_headers["X-Repo-Commit"] = target.branches.get(revision, revision)
        if path not in files:
            raise Refusal(404, "EntryNotFound")
        content = files[path]
        self.reply_headers["ETag"] = f'"{blob_id(content)}"'
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return content
        start, last = int(span[1]), min(int(span[2] or len(content)), len(content) - 1)
        self.reply_headers["Content-Range"] = f"bytes {start}-{last}/{len(content)}"
        return 206, content[start : last + 1]
