"""Start-up under the conditions that large jobs meet."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from nemo_numa._rank.host.process import Process
from nemo_numa._submit import archive
from nemo_numa._submit.preamble import carried_command
from tests.support.paths import TOOLS, require_program
from tests.support.standins import (
    WHERE,
    assert_refused,
    fake_gpus,
    log_fields,
    on_loopback,
    torchrun_env,
    write_preamble,
)

ON_NODE_0 = {"NEMO_NUMA_NODES": "0"}


@pytest.mark.slow
def test_64_ranks_at_once_lose_no_line_and_leave_no_file(standins, tmp_path):
    (tmp_path / "empty.py").touch()
    preamble = write_preamble(tmp_path / "preamble.sh", ["empty.py"])
    addresses = [f"00ff:{bus:02x}:00.0" for bus in range(64)]
    env = {**standins.driver(addresses), "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    env["NEMO_NUMA_NODES"] = ",".join(f"{address}=0" for address in addresses)
    env["NEMO_NUMA_DRIVER_TIMEOUT"] = "500"  # The ranks may share two cores with other tests.
    reader, writer = os.pipe()
    command = [standins.bare_python, preamble]
    ranks = [subprocess.Popen(command, env=env | torchrun_env(n, 64), stderr=writer, cwd=tmp_path) for n in range(64)]
    os.close(writer)
    with open(reader) as log:
        lines = [log_fields(line) for line in log]
    assert [rank.wait() for rank in ranks] == [0] * 64
    assert sorted((int(line["rank"]), line["gpu_pci"], line["status"]) for line in lines) == [
        (rank, address, "bound") for rank, address in enumerate(addresses)
    ]
    assert sorted(os.listdir(tmp_path)) == ["empty.py", archive.zip_name(), "preamble.sh"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_during_start_up_ends_the_rank_quietly(bound, standins, number):
    env = {**os.environ, **standins.driver([]), "FAKE_NVML": "hang"}
    with subprocess.Popen(bound(WHERE), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as rank:
        while not any("libnvidia-ml" in (child.read("maps") or "") for child in Process(rank.pid).children()):
            assert rank.poll() is None
            time.sleep(0.01)
        rank.send_signal(number)
        assert (rank.communicate(timeout=60)[0], rank.returncode) == (b"", -number)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--max-restarts=1", "--virtual-local-rank"])
def test_real_torchrun(execute, tmp_path, flag):
    (tmp_path / "train.py").write_text("""
import os, sys, time
open("started" + os.environ["RANK"], "w").close()
while not (os.path.exists("started0") and os.path.exists("started1")):
    time.sleep(0.01)
sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] < os.environ["TORCHELASTIC_MAX_RESTARTS"])
""")
    gpus = ["00ff:01:00.0", "00ff:02:00.0"]
    env = {"FAKE_GPUS": fake_gpus(gpus), "NEMO_NUMA_NODES": ",".join(f"{gpu}=0" for gpu in gpus)}
    torchrun = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", flag]
    result = execute(on_loopback(tmp_path, *torchrun, "-m", "nemo_numa.run", "--", "train.py"), env)
    assert result.returncode == 0, result.stderr
    lines = [log_fields(line) for line in result.stderr.splitlines() if line.startswith("[nemo_numa]")]
    assert sorted((line["restart"], line["local_rank"], line["gpu_pci"]) for line in lines) == [
        (restart, str(rank), gpus[rank]) for restart in ("01" if "restarts" in flag else "0") for rank in (0, 1)
    ]


@pytest.mark.parametrize("redirect", ["2>&-", "2>/dev/full"])
@pytest.mark.parametrize("python", [True, False])
def test_stderr_that_takes_nothing(execute, bound, redirect, python):
    command = ["sh", "-c", f'exec "$@" {redirect}', "sh", *bound(*([] if python else ["python"]), WHERE, python=python)]
    assert "'policy': 'prefer-many:0'" in execute(command, ON_NODE_0).stdout
    assert execute(command, {"NEMO_NUMA_NODES": "999"}).returncode == 78


def test_user_who_is_not_root_and_can_write_nowhere(execute):
    python = require_program("python3", "/usr/bin")  # Root's own interpreter may be closed to others.
    with tempfile.TemporaryDirectory(prefix="with spaces ") as folder:
        preamble = write_preamble(Path(folder, "préamble.sh"), [shutil.copy(WHERE, folder)])
        os.chmod(folder, 0o555)
        nobody = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}
        env = {**ON_NODE_0, "LANG": "C", "PYTHONPATH": None, "PYTHON_EXEC": python, "TMPDIR": folder, "HOME": folder}
        result = execute([preamble], env, cwd=folder, **nobody)
    assert "'policy': 'prefer-many:0'" in result.stdout, result.stderr


def test_image_with_another_release_installed(execute, tmp_path):
    other = tmp_path / "site" / "nemo_numa"
    other.mkdir(parents=True)
    (other / "__init__.py").write_text("print('the other release')")
    (tmp_path / "train.py").write_text("print('start'); import nemo_numa")
    preamble = write_preamble(tmp_path / "preamble.sh", ["train.py"])
    result = execute([sys.executable, preamble], {**ON_NODE_0, "PYTHONPATH": other.parent})
    assert result.stdout == "start\nthe other release\n"
    assert log_fields(result.stderr)["status"] == "bound"


def interpreter(version):
    return require_program(f"python{version}", TOOLS / f"python{version}" / "bin")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
def test_carried_runtime_on_each_python(execute, standins, tmp_path, version):
    python = interpreter(version)
    env = {"NEMO_NUMA_NODES": "0000:fe:00.0=0", "PYTHONPATH": None, "PATH": f"{standins.smi}:{os.defpath}"}
    preamble = write_preamble(tmp_path / "preamble.sh", [str(WHERE)], cpus="exclusive")
    result = execute([python, "-W", "error", preamble, "spawn"], env)
    assert result.stdout.count("'policy': 'prefer-many:0'") == 2, result.stderr
    assert log_fields(result.stderr)["gpu_pci"] == "0000:fe:00.0"
    assert execute([*carried_command({}, python), "sh", "-c", "exit 5"], env).returncode == 5
    assert_refused(execute([python, preamble], {"NEMO_NUMA_NODES": "999"}), "bad-node")
    # The modules that only some ranks need must load too.
    names = [name.removeprefix("nemo_numa/_rank/") for name in archive.carried_files() if name.startswith("nemo_numa")]
    modules = [name.removesuffix(".py").replace("/", ".") for name in names if "hook/" not in name and "__" not in name]
    result = execute(
        [python, *archive.python_arguments_with_zip(f"[__import__('_nemo_numa.' + m) for m in {modules}]")]
    )
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_python_that_is_too_old(execute, tmp_path):
    old = interpreter("3.9")
    preamble = write_preamble(tmp_path / "preamble.sh", [str(WHERE)])
    assert_refused(execute([old, preamble]), "no-python", "older than 3.10")
    assert "'policy': 'default'" in execute([old, preamble], {"NEMO_KUBEFLOW_NUMA_BINDING": "0"}).stdout
    # A bash task passes it over for a newer one.
    preamble = write_preamble(tmp_path / "preamble.sh", [old, str(WHERE)], python=False)
    assert "'policy': 'prefer-many:0'" in execute([preamble], {**ON_NODE_0, "PYTHON_EXEC": old}).stdout
