"""A web server on loopback that can misbehave."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from uqrun.storage import transfer


class Handler(BaseHTTPRequestHandler):
    """Serves `files`, also as the Hub does. Each GET meets the next of `mishaps`."""

    def do_HEAD(self):
        self.answer(mishap=self.server.head_mishaps.pop() if self.server.head_mishaps else None)

    def do_GET(self):
        mishap = next(self.server.mishaps, None)
        self.server.fetched.append(self.path)
        body = self.answer(mishap)
        if mishap == "garbles":
            body = body[::-1]
        if mishap in ("breaks", "stalls"):
            body = body[: len(body) // 2]
        if mishap != "sends nothing":
            self.wfile.write(body)
            self.server.sent += len(body)
        if mishap == "stalls":
            self.rfile.read(1)  # until the client gives up

    def answer(self, mishap):
        content = self.server.files.get(self.path)
        start = (
            0 if mishap == "ignores the range" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        )
        if mishap == "is busy" or content is None:
            status, body = (503 if mishap else 404), b""
        elif start >= len(content):
            status, body = 416, b""
        else:
            status, body = (206 if start else 200), content[start:]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Linked-Etag", f'"{hashlib.sha256(content or b"").hexdigest()}"')
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.fetched = []
        server.sent = 0
        server.mishaps = iter([])
        server.head_mishaps = []
        monkeypatch.setattr(transfer, "BACKOFF", 0)
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            server.url + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.stop = lambda: (server.shutdown(), server.server_close())
        yield server
        server.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


def tarball(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()
