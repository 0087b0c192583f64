import pytest

from tests.cluster.support.control_plane import control_plane


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane
