"""A Cloud Storage bucket on 127.0.0.1, for the processes that a test starts."""

import collections
import contextlib
import datetime
import logging
import re
import socket

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound

NAME = "bucket"


def free_port():
    """Returns a port on 127.0.0.1 that nothing is listening on."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


class Bucket:
    """Direct access to the emulator's contents. `uploads` counts the writes of each name."""

    def __init__(self, storage):
        self._storage = storage
        self.uploads = collections.Counter()

    def names(self, pattern):
        """Returns the names of the objects that match a regular expression."""
        return [n for n in list(self._storage.objects.get(NAME, ())) if re.fullmatch(pattern, n)]

    def read(self, name):
        return self._storage.get_file(NAME, name)

    def remove(self, name):
        self._storage.delete_file(NAME, name)

    def backdate(self, name, seconds):
        """Makes an object look as if it was last written that many seconds ago."""
        then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds)
        self._storage.get_file_obj(NAME, name)["updated"] = f"{then:%Y-%m-%dT%H:%M:%S.%fZ}"


@contextlib.contextmanager
def serving(monkeypatch):
    """Runs the emulator, points all storage clients at it without credentials, and yields it."""
    port = free_port()
    here = f"127.0.0.1:{port}"
    for name, value in {
        "STORAGE_EMULATOR_HOST": f"http://{here}",
        "FSSPEC_GCS": '{"token": "anon"}',
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It would ask Google what kind of bucket.
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "TENSORSTORE_GCS_HTTP_URL": f"http://{here}",
        "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
        "GOOGLE_APPLICATION_CREDENTIALS": "/no/such/file",  # Ends the search for any.
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_ROOT": here,
        "GCE_METADATA_HOST": here,
        "GCE_METADATA_IP": here,
        "EPATH_USE_TF": "false",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(logging.getLogger(server.__name__), "disabled", True)
    monkeypatch.setattr("http.server.HTTPServer.request_queue_size", 256)
    emulator = server.create_server("127.0.0.1", port, in_memory=True, default_bucket=NAME)
    storage = emulator._storage
    bucket, create, download = Bucket(storage), storage.create_file, server.Response.close

    def counting(bucket_name, name, *rest):
        bucket.uploads[name] += 1
        return create(bucket_name, name, *rest)

    def with_generation(response):
        """TensorStore needs this header of a download, which the emulator leaves out."""
        if found := re.search(r"/o/([^?]+)\?.*alt=media", response._handler.path):
            with contextlib.suppress(NotFound):
                about = storage.get_file_obj(NAME, server.unquote(found[1]))
                response["x-goog-generation"] = about["generation"]
        download(response)

    monkeypatch.setattr(storage, "create_file", counting)
    monkeypatch.setattr(server.Response, "close", with_generation)
    with emulator:
        yield bucket
