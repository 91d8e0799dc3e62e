"""A stand-in for the Hub on loopback: the part of its protocol that the real clients use, with faults."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub

WRITE_TOKEN, READ_TOKEN = "hf_write", "hf_read"
LFS_SUFFIXES = (".parquet", ".arrow", ".tar", ".npy", ".sqlite")
REPO = r"(?P<repo>[^/]+/[^/]+?)"


class Refusal(Exception):
    def __init__(self, status, code=None):
        self.status, self.code = status, code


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
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.objects, self.uploads = {}, {}, []
        self.faults = {}
        """Handler name to what its next calls meet: a status, None, or a function to run first."""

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
    ("GET", f"/api/datasets/{REPO}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)", "tree"),
    ("GET", f"/api/datasets/{REPO}(?:/revision/(?P<revision>.+))?", "info"),
    ("GET", f"/datasets/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", "resolve"),
]
WRITES = {"create", "branch", "preupload", "commit", "lfs_batch"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply_headers = {}
        try:
            with self.server.lock:
                status, content = self.dispatch()
        except Refusal as refusal:
            status, content = refusal.status, {"error": refusal.code or "Refused"}
            self.reply_headers |= {"X-Error-Code": refusal.code} if refusal.code else {}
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
                fault = (self.server.faults.get(name) or [None]).pop(0)
                if isinstance(fault, int):
                    self.reply_headers["Retry-After"] = 0
                    return fault, b"<html>The gateway is unwell</html>"
                if fault:
                    fault()
                arguments = {key: unquote(value) for key, value in found.groupdict().items() if value}
                self.authorise(name, arguments.get("repo"))
                result = getattr(self, name)(**arguments)
                return result if isinstance(result, tuple) else (200, result)
        raise Refusal(404)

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
        return {}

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

    def commit(self, repo, revision):
        target = self.server.repos[repo]
        header, *operations = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit") not in (None, target.branches[revision]):
            raise Refusal(412)
        files = dict(target.files(revision))
        for kind, value in ((operation["key"], operation["value"]) for operation in operations):
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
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
