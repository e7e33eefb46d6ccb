import pytest

from tests.support.object_stores import run_gcs_emulator, run_s3_server


@pytest.fixture(scope="package", params=[run_s3_server, run_gcs_emulator], ids=["s3", "gs"])
def make_uri(request):
    """A function from an object's name to its URI in a running store."""
    with request.param() as make_uri:
        yield make_uri
