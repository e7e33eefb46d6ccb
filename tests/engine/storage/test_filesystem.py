import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dlsm import DlsmError
from dlsm.engine.storage.download import download, get_remote_version
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.outputs import stage_output
from tests.support.processes import AWS_ENVIRONMENT

CREATED_UPLOAD = b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>over quota</Message></Error>"


class FailingCommitHandler(BaseHTTPRequestHandler):
    """An S3 server that accepts an upload's parts and refuses the request that would publish the object."""

    protocol_version = "HTTP/1.1"

    def respond(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            while self.rfile.read(int(self.rfile.readline(), 16) + 2) != b"\r\n":
                pass
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_accepted = "?uploads" in self.path or "partNumber" in self.path
        body = CREATED_UPLOAD if is_accepted else ACCESS_DENIED
        self.send_response(200 if is_accepted else 403)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST = respond


def test_upload_that_fails_on_close_raises_without_showing_credentials(monkeypatch):
    for name, value in AWS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingCommitHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        query = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{server.server_port}"
        with pytest.raises(DlsmError, match=r"^Cannot access s3://bucket/run/run.json .*over quota") as error:
            Storage(f"s3://tests:hunter2@bucket/run?{query}").write_bytes("run.json", b"{}")
        server.shutdown()
    assert "hunter2" not in str(error.value)


def test_directories_without_markers_are_listed_downloaded_and_removed(make_uri, tmp_path):
    storage = Storage(make_uri("tree"))
    for name in "a/b/1.gz", "a/2", "ab/3", "4":
        storage.write_bytes(name, name.encode())
    assert storage.list_names() == ["4", "a", "ab"]
    assert storage.list_tree("a") == ["2", "b/1.gz"]
    assert [file.base_name for file in storage.list_files("a")] == ["2"]
    download(make_uri("tree/a"), tmp_path / "copy")
    assert (tmp_path / "copy/b/1.gz").read_bytes() == b"a/b/1.gz"

    version = get_remote_version(make_uri("tree"))
    assert get_remote_version(make_uri("tree")) == version
    for name in "a", "absent":
        storage.remove(name)
    assert storage.list_tree() == ["4", "ab/3"]
    assert get_remote_version(make_uri("tree")) != version
    with pytest.raises(DlsmError, match=r"//bucket/tree/a/2 is missing"):
        storage.read_bytes("a/2")


def test_failed_output_keeps_the_previous_object(make_uri):
    with stage_output(make_uri("out/nodes.tsv")) as path:
        assert path.name == "nodes.tsv"
        path.write_text("complete")
    with pytest.raises(OSError, match="No space"), stage_output(make_uri("out/nodes.tsv")) as path:
        path.write_text("partial")
        raise OSError("No space left on device")
    assert Storage(make_uri("out")).read_bytes("nodes.tsv") == b"complete"


def test_unsupported_scheme_is_refused():
    with pytest.raises(DlsmError, match="Unsupported URI scheme 'ftp' in ftp://host/run"):
        Storage("ftp://user:password@host/run")
