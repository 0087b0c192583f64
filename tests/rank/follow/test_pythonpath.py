"""A script sees the PYTHONPATH that it would have seen, and its Python still gets the hook."""

import os
import sys

import pytest

from tests.support.image import Image
from tests.support.standins import torchrun_env, warning_codes, write_preamble

AS_RANK_3 = " ".join(f"{name}={value}" for name, value in torchrun_env(3, 4).items())
PROGRAM = "import os, sys; print(sys.path); print(*os.sched_getaffinity(0))"


@pytest.fixture(params=["carried", "installed"])
def job(request, on_two_nodes, standins, tmp_path):
    """Run a script that starts a rank, with and without the wrapper. Returns the rank's CPUs, and the warnings."""
    image = Image(tmp_path / "image")
    image.borrow(standins.bare_path.parent.glob("lib/python*/site-packages"))
    wrapper = [image.bin / "python", "-m", "nemo_numa.run", "--", "bash", "job.sh"]
    if request.param == "installed":
        image.install()
    else:
        wrapper = [write_preamble(tmp_path / "scripts/task.numa.sh", ["bash", "job.sh"], python=False)]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/train.py").write_text(PROGRAM)

    def run(line, pythonpath=None):
        (tmp_path / "job.sh").write_text(f"{line}\n{AS_RANK_3} python3 bin/train.py\n")
        env = {"PATH": f"{image.bin}:{os.defpath}", "PYTHONPATH": pythonpath}
        plain, wrapped = (on_two_nodes(command, env) for command in (["bash", "job.sh"], wrapper))
        assert wrapped.stdout.splitlines()[:-1] == plain.stdout.splitlines()[:-1] != [], wrapped.stderr
        return wrapped.stdout.splitlines()[-1], warning_codes(wrapped.stderr)

    run.is_installed = request.param == "installed"
    return run


@pytest.mark.parametrize(
    "line",
    [
        "",
        "export PYTHONPATH=$PYTHONPATH:/opt/lib",
        "export PYTHONPATH=/opt/lib:$PYTHONPATH",
        'export PYTHONPATH="/opt/lib:${PYTHONPATH:-}"',
        "export PYTHONPATH=/a:$PYTHONPATH:/b; cd bin; ln -sfn . bin",
        "export PYTHONPATH=$PWD:$PYTHONPATH",
        "export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}/opt/lib",
    ],
)
@pytest.mark.parametrize("pythonpath", [None, "/code"])
def test_script_that_extends_the_variable(job, line, pythonpath):
    assert job(line, pythonpath) == ("1", [])


@pytest.mark.parametrize(
    "line",
    [
        "export PYTHONPATH=${PYTHONPATH:-/code}",
        'export PYTHONPATH="/a:${PYTHONPATH-/code}"',
        ': "${PYTHONPATH:=/code}"; export PYTHONPATH',
        'if [ -z "$PYTHONPATH" ]; then export PYTHONPATH=/code; fi',
    ],
)
def test_script_that_gives_the_variable_a_default(job, line):
    assert job(line) == (("1", []) if job.is_installed else ("0 1", ["hook-lost"]))


def test_default_is_of_no_concern_where_the_variable_is_set(job):
    assert job("export PYTHONPATH=${PYTHONPATH:-/code}", "/other") == ("1", [])


def test_carried_task_writes_no_file_and_hands_on_only_its_own_zip(on_two_nodes, standins, tmp_path):
    """A folder under /tmp could be filled by another user, on a host that the task's srun reaches."""
    preamble = write_preamble(tmp_path / "job/task.numa.sh", ["sh", "-c", "echo $PYTHONPATH"], python=False)
    read_only = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--remount-ro", "/dev"]
    result = on_two_nodes([*read_only, standins.bare_python, preamble], {"PYTHONPATH": None, **torchrun_env(3, 4)})
    [archive] = preamble.parent.glob("*.zip")
    assert (result.stdout, warning_codes(result.stderr)) == (f"{archive}/nemo_numa/_rank/follow/hook/.\n", [])


def test_image_with_an_older_pth_file_gets_the_hook_by_pythonpath(on_two_nodes, standins, tmp_path):
    image = Image(tmp_path / "image")
    image.borrow(standins.bare_path.parent.glob("lib/python*/site-packages"))
    (image.site / "nemo_numa.pth").write_text("import os; os.environ.get('NEMO_NUMA_FOLLOWING') and print('woken')")
    script = f"{AS_RANK_3} python3 -c 'import os; print(*os.sched_getaffinity(0))'"
    preamble = write_preamble(tmp_path / "task.numa.sh", ["sh", "-c", script], python=False)
    env = {"PATH": f"{image.bin}:{os.defpath}", "PYTHONPATH": None}
    assert on_two_nodes([image.bin / "python", preamble], env).stdout == "1\n"


def test_python_program_that_gives_the_variable_a_default(on_two_nodes, standins, tmp_path):
    program = "print(os.environ.setdefault('PYTHONPATH', '/code'), cpus())"
    command = [standins.bare_python, write_preamble(tmp_path / "task.numa.sh", ["train.py"])]
    result = on_two_nodes(command, {"PYTHONPATH": None, **torchrun_env(3, 4)}, program)
    assert (result.stdout, warning_codes(result.stderr)) == ("/code [1]\n", ["hook-lost"])


def test_nested_wrappers_leave_one_entry(on_two_nodes):
    run = [sys.executable, "-m", "nemo_numa.run", "--"]
    output = on_two_nodes([*run, "env", *run, "printenv", "PYTHONPATH"], {"PYTHONPATH": "/code"}).stdout
    assert output.count(":") == 1 and output.endswith("/follow/hook:/code\n")
