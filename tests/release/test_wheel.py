"""The parts of the product that read their own files, run from an installed wheel with the checkout out of reach."""

import subprocess
import sys

import pytest

from tests.release.package import Package, stdout_of
from tests.release.ranks import TwoNodes
from tests.support.paths import ROOT, TOOLS, require_program
from tests.support.standins import log_fields, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]

SELECTS_GPU_3 = ["python", "select_gpu.py", "3"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The installed wheel, with a Python that has only the package's required dependencies."""
    python = require_program("python", TOOLS / "extra-none/bin")
    folder = tmp_path_factory.mktemp("wheel")
    only_this_package = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *only_this_package, "--target", folder, ROOT]
    stdout_of(subprocess.run(install, capture_output=True, text=True))
    return Package(folder, python)


@pytest.fixture
def bare_host(standins, tmp_path):
    return TwoNodes(tmp_path, standins, installed=None).with_torch()


def files_of(parent):
    paths = [*parent.glob("nemo_numa/**/*"), *parent.glob("*.pth")]
    return {path.relative_to(parent) for path in paths if path.is_file() and path.suffix != ".pyc"}


def test_it_has_every_file_of_the_package(wheel):
    assert files_of(wheel.parent) == files_of(ROOT)


def test_its_pth_file_follows_only_under_the_site_switch(wheel, standins, tmp_path):
    host = TwoNodes(tmp_path, standins, installed=wheel).with_torch()
    switched_on = host.run(SELECTS_GPU_3, {"NEMO_NUMA_SITE": "1"})
    assert (switched_on.stdout, log_fields(switched_on.stderr)["numa"]) == ("0 1 -> 1\n", "1")
    switched_off = host.run(SELECTS_GPU_3)
    assert (switched_off.stdout, switched_off.stderr) == ("0 1 -> 0 1\n", "")


def test_its_preamble_binds_in_a_bare_image(wheel, bare_host, tmp_path):
    task = wheel.write_preamble(tmp_path / "task.numa.sh", bare_host.script("python select_gpu.py 3"))
    assert bare_host.run(task, torchrun_env(3, 4)).stdout == "1 -> 1\n"
