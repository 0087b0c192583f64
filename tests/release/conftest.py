import pytest

from tests.cluster.support.control_plane import control_plane


@pytest.fixture(scope="package")
def _shared_server(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def api_server(_shared_server):
    _shared_server.reset()
    return _shared_server
