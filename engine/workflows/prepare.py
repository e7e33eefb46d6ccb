"""Preparing a graph at a local path or in an object store."""

import secrets
import shutil

from dlsm.engine.config.options import DataSource, GraphOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import MANIFEST, VERSION, Graph, is_graph
from dlsm.engine.io.prepare import prepare
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import acquire_lock
from dlsm.engine.storage.outputs import check_output
from dlsm.engine.storage.paths import StrPath, get_cache_directory, list_existing_locations

NODE_DATA_OPTIONS = ("nodes", "features", "labels")


def prepare_graph_at(edges: DataSource, out: StrPath, options: GraphOptions) -> Graph:
    """Store the graph in `edges` at the path or URI `out`. For a URI, return this machine's cached copy.

    Raises:
        DlsmError: The input is invalid, or `out` holds anything but the same graph.
    """
    storage = Storage(out)
    if not storage.is_remote:
        if storage.is_unused(MANIFEST):  # An existing graph is only compared with the input.
            check_output(out, list_existing_locations([edges, *(options.get(name) for name in NODE_DATA_OPTIONS)]))
        return prepare(edges, storage.location, options)
    staging_directory = get_cache_directory(secrets.token_hex())
    with acquire_lock(storage):
        is_new = storage.is_unused(MANIFEST)
        if not is_new and not storage.has_file(MANIFEST):
            raise DlsmError(f"{storage.name} already holds something that is not a graph; choose another `out`.")
        try:
            fingerprint = prepare(edges, staging_directory, options).fingerprint
            if is_new:
                storage.upload_directory(staging_directory, MANIFEST)
            elif storage.read_manifest(MANIFEST, "graph", VERSION)["fingerprint"] != fingerprint:
                raise DlsmError(f"{storage.name} already holds a graph of other data; choose another `out`.")
            cache_directory = get_cache_directory(fingerprint)
            if not is_graph(cache_directory):
                staging_directory.rename(cache_directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    return Graph(cache_directory)
