import gc
import os
import signal
import tempfile

import pytest

from tests.support.guest import Guest
from tests.support.paths import SHARED_DATA
from tests.support.standins import Standins

# scripts/test-gpu sets this. It runs on a compute node's own Python, which may have no test tool but pytest.
USES_REAL_GPUS = "TESTS_USE_REAL_GPUS" in os.environ

if not USES_REAL_GPUS:
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")

# Whatever the developer's shell says about binding, GPUs or a cluster must not reach a test.
_AMBIENT = ("NEMO_", "NCCL_", "UCX_", "NVSHMEM_", "CUDA_", "SLURM_", "OMPI_", "OMP_", "GOMP_", "KUBERNETES_")
for _name in [name for name in os.environ if name.startswith(_AMBIENT)]:
    if not (USES_REAL_GPUS and _name.startswith("CUDA_")):  # A GPU that the job was not given stays hidden.
        del os.environ[_name]
os.environ["KUBECONFIG"] = os.devnull
_nemo_run_home = tempfile.TemporaryDirectory()
os.environ["NEMORUN_HOME"] = _nemo_run_home.name

# With torch and NeMo-Run loaded, a full collection of garbage takes a second. This makes those collections rare.
gc.set_threshold(50_000)

# A background job ignores SIGINT, as would every program that a test starts and then stops.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(trylast=True)  # After the folders' own hooks have marked their tests.
def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no worker is left with a long test when the others have finished."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public captures are not at ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    return Standins(tmp_path_factory.mktemp("standins"))


@pytest.fixture(scope="session")
def guest(tmp_path_factory, standins):
    machine = Guest(tmp_path_factory.mktemp("guest"), standins)
    yield machine
    machine.close()
