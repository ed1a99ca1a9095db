"""Downloads, from a server on loopback that stalls, fails and truncates."""

import hashlib
import http.server
import re
import shutil
import threading
from pathlib import Path

import pytest
from helpers import write_modelnet

from pcjax import InputError
from pcjax.datasets import download, modelnet
from pcjax.datasets.loading import load_dataset


class Handler(http.server.BaseHTTPRequestHandler):
    """Each request takes the next of the server's faults. With none left, it is served well."""

    def do_GET(self):
        server, body = self.server, self.server.body
        fault = server.faults.pop(0) if server.faults else None
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0"))) * (fault != "no ranges")
        server.starts.append(start)
        if isinstance(fault, int):
            return self.send_error(fault)
        body = {"flipped": body[::-1], "endless": body * 50}.get(fault, body)[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        try:
            self.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall") else body)
        except ConnectionError:
            return
        if fault == "stall":
            server.done.wait(5)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PCJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(modelnet, "RELEASE_SHAPE", (3, 9, 6, 2000))
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(download, "PAUSE_SECONDS", (0, 0, 0))
    write_modelnet(tmp_path / "set/release", points=2000)
    body = Path(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")).read_bytes()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.starts, server.done = body, [], threading.Event()
        checksum = f"sha256:{hashlib.sha256(body).hexdigest()}"
        urls = (f"http://127.0.0.1:{server.server_port}/{name}.zip" for name in "ab")
        mirrors = tuple(download.Mirror(url, checksum) for url in urls)
        monkeypatch.setattr(modelnet, "ARCHIVE", download.Archive("set.zip", mirrors, len(body)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


def load(server, *faults):
    server.faults = list(faults)
    return load_dataset({"name": "modelnet40", "num_points": 32}, 0)


@pytest.mark.parametrize(
    "faults", [("stall",), (503, 500, "cut"), ("cut", "no ranges"), ("flipped", "endless"), (404,)]
)
def test_a_download_outlasts_faults_and_is_made_once(server, faults):
    assert len(load(server, *faults).test) == 6
    requests = len(server.starts)
    assert (server.starts[-1] > 0) == (faults[-1] in ("stall", "cut"))  # It goes on, not anew.
    assert len(load(server).train) == 9 and len(server.starts) == requests


def test_total_failure_names_each_cause_and_where_to_put_a_copy(server, tmp_path):
    with pytest.raises(InputError, match=r"(?s)a\.zip: HTTPError: 404.*b\.zip: .*sha256") as caught:
        load(server, 404, *["flipped"] * 4)
    assert not list((tmp_path / "cache/data").glob("*/"))
    place = Path(str(caught.value).split("Put a copy at ")[1].split(", or")[0])
    place.write_text("<html>Please log in</html>")
    with pytest.raises(InputError, match="no whole zip"):
        load(server)
    shutil.copy(tmp_path / "set.zip", place)
    assert len(load(server).train) == 9 and len(server.starts) == 5


def test_a_damaged_download_is_fetched_again(server, tmp_path):
    expected = load(server).fingerprint()
    path = next(tmp_path.glob("cache/data/**/*train0.h5"))
    path.write_bytes(path.read_bytes()[:-999] + bytes(999))
    assert load(server).fingerprint() == expected and len(server.starts) == 2


def test_every_real_mirror_has_a_checksum_and_no_moving_branch():
    assert all(m.checksum and "/main/" not in m.url for m in modelnet.ARCHIVE.mirrors)
