"""Downloads, from a server on loopback."""

import functools
import hashlib
import http.server
import shutil
import socket
import threading
from pathlib import Path

import pytest
from helpers import write_modelnet

from pcjax import InputError
from pcjax.config import base_config
from pcjax.datasets import download, modelnet


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("PCJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(modelnet, "RELEASE_SHAPE", (3, 9, 6, 32))
    for name, test in (("good", 6), ("short", 3)):
        write_modelnet(tmp_path / name / "release", test=test)
        shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
    (tmp_path / "page.zip").write_text("<html>Please log in</html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def load(monkeypatch, *mirrors):
    monkeypatch.setattr(modelnet, "ARCHIVE", download.Archive("set.zip", mirrors))
    settings = base_config().data
    settings.num_points = 32
    return modelnet.load(settings, 0)


def test_bad_mirrors_are_passed_over_and_the_result_is_cached(mirror, tmp_path, monkeypatch):
    checksum = "md5:" + hashlib.md5((tmp_path / "good.zip").read_bytes()).hexdigest()
    bad = [(f"{mirror}/{name}.zip", None) for name in ("missing", "page", "short")]
    with pytest.raises(InputError, match=r"(?s)404.*not a whole zip.*test shapes.*MD5"):
        load(monkeypatch, *bad, (f"{mirror}/good.zip", "md5:" + "0" * 32))
    assert not list((tmp_path / "cache/data").glob("*/"))
    assert len(load(monkeypatch, *bad, (f"{mirror}/good.zip", checksum)).test) == 6
    assert len(load(monkeypatch).test) == 6


def test_offline_says_where_to_put_the_archive(mirror, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Put a copy at") as caught:
            load(monkeypatch, (f"http://127.0.0.1:{closed.getsockname()[1]}/set.zip", None))
    place = Path(str(caught.value).split("Put a copy at ")[1].split(", or")[0])
    shutil.copy(tmp_path / "good.zip", place)
    assert len(load(monkeypatch).train) == 9 and place.exists()
