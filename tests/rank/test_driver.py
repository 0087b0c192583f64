"""The two ways to ask the driver agree, and CUDA_VISIBLE_DEVICES is read as CUDA reads it."""

import ast
import subprocess
import sys
import time
import xml.etree.ElementTree as ElementTree
from importlib.util import find_spec

import pytest

from nemo_numa._rank.gpus.nvidia import visible_indices
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.machine import Gpu, Location
from nemo_numa._rank.pci import normalize_address
from tests.support.image import Image
from tests.support.standins import (
    assert_refused,
    fake_gpus,
    log_fields,
    torchrun_env,
    uuid_of,
    warning_codes,
    write_preamble,
)

ADDRESSES = ["0018:01:00.0", "0000:c1:00.0", "10000:01:00.0"]
LISTED = [(ADDRESSES[index], "H100", (uuid_of(index),)) for index in (1, 0, 2)]
RUN_TRUE = [sys.executable, "-m", "nemo_numa.run", "true"]


@pytest.fixture
def query(execute):
    def query(env, timeout=100):
        imports = "import os, sys; from nemo_numa._rank.gpus.nvml import query_gpus"
        gpus = "[(gpu.location.address, gpu.model, gpu.ids) for gpu in query_gpus(int(sys.argv[1]))]"
        traces = "'libnvidia' in open('/proc/self/maps').read(), open('/proc/thread-self/children').read()"
        timeout = 3 if env.get("FAKE_NVML") == "hang" else timeout
        command = [sys.executable, "-c", f"{imports}; print(({gpus}, {traces}))", str(timeout)]
        result = execute(command, {"FAKE_GPUS": fake_gpus(ADDRESSES), **env})
        assert result.returncode == 0, result.stderr
        found, *left_behind = ast.literal_eval(result.stdout)
        assert left_behind == [False, ""]
        return found

    return query


@pytest.mark.parametrize("nvml", [None, "fail", "hang", "crash"])
def test_pynvml_and_nvidia_smi_agree_and_leave_nothing_in_the_process(query, standins, nvml):
    assert query({"FAKE_NVML": nvml, "PATH": standins.smi if nvml else "/nowhere"}) == LISTED


def test_slow_start_of_the_child_does_not_count_against_the_driver(query, tmp_path):
    slow = f"import time; time.sleep(3); exec(open({find_spec('pynvml').origin!r}).read())"
    (tmp_path / "pynvml.py").write_text(slow)
    assert query({"PYTHONPATH": str(tmp_path), "PATH": "/nowhere"}, timeout=3) == LISTED


def test_nvidia_smi_that_warns_of_its_inforom_still_counts(query, standins):
    assert query({"FAKE_NVML": "fail", "FAKE_SMI": "inforom", "PATH": standins.smi}) == LISTED


def test_gpus_that_a_cgroup_denies_are_not_counted(query):
    assert query({"FAKE_GPUS": fake_gpus(ADDRESSES, ["H100", "denied", "H100"])}) == LISTED[1:]


def test_carried_rank_in_an_image_without_pynvml_uses_nvidia_smi_or_says_what_it_lacks(execute, standins, tmp_path):
    command = [Image(tmp_path / "image").bin / "python", write_preamble(tmp_path / "task.sh", ["-c", "pass"])]
    env = {"PYTHONPATH": None, "NEMO_NUMA_CPUS": "none", "NEMO_NUMA_MEMORY": "none"}
    assert log_fields(execute(command, {**env, "PATH": standins.smi}).stderr)["gpu_pci"] == "0000:fe:00.0"
    assert "nvidia-smi or the package nvidia-ml-py" in execute(command, {**env, "PATH": "/nowhere"}).stderr


@pytest.mark.parametrize("command", [["run", "true"], ["check"], ["capture", "-"]])
def test_hanging_nvidia_smi_ends_with_the_command(standins, tmp_path, command):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho $$ >{tmp_path}/pid\nexec /bin/sleep 300\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    with subprocess.Popen([sys.executable, "-m", "nemo_numa", *command], env={"PATH": tmp_path}) as program:
        while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text().strip())):
            assert program.poll() is None
            time.sleep(0.02)
        program.terminate()
    deadline = time.monotonic() + 30
    while Process(pid).command():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("source", ["nvml", "nvidia-smi"])
def test_mig_device_leads_to_its_gpu(execute, standins, source):
    env = {"FAKE_GPUS": fake_gpus(ADDRESSES) + ",MIG-77777777-aaaa", "CUDA_VISIBLE_DEVICES": "MIG-77777777-aaaa"}
    env |= {"NEMO_NUMA_CPUS": "none", "NEMO_NUMA_MEMORY": "none"}
    if source == "nvidia-smi":
        env |= {"LD_LIBRARY_PATH": None, "PATH": f"{standins.smi}:/usr/bin"}
    assert log_fields(execute(RUN_TRUE, env).stderr)["gpu_pci"] == ADDRESSES[2]


@pytest.mark.parametrize(("mode", "words"), [("fail", "NVIDIA-SMI has failed"), ("garbage", "not a PCI address")])
def test_what_nvidia_smi_said_is_passed_on(execute, standins, mode, words):
    env = {"LD_LIBRARY_PATH": None, "PATH": standins.smi, "FAKE_SMI": mode, "NEMO_NUMA_NIC_EXPORT": "ucx"}
    assert_refused(execute(RUN_TRUE, env), "no-driver", words)


def test_wrapper_that_gives_each_torchrun_worker_one_gpu(execute, tmp_path):
    launcher = tmp_path / "torchrun"
    launcher.write_text('#!/bin/sh\nCUDA_VISIBLE_DEVICES=${OWN:-$CUDA_VISIBLE_DEVICES} "$@"; true\n')
    launcher.chmod(0o755)
    env = {
        **torchrun_env(1, 2),
        "FAKE_GPUS": fake_gpus(ADDRESSES),
        "NEMO_NUMA_CPUS": "none",
        "NEMO_NUMA_MEMORY": "none",
    }
    assert log_fields(execute([launcher, *RUN_TRUE], {**env, "OWN": 1}).stderr)["gpu_pci"] == ADDRESSES[0]
    assert "code=too-many-ranks" in execute([launcher, *RUN_TRUE], {**env, "CUDA_VISIBLE_DEVICES": 1}).stderr


def test_addresses_of_a_real_gb300(shared_data):
    found = ElementTree.parse(shared_data / "smi-query/gb300-q-x.xml").iter("pci_bus_id")
    assert [normalize_address(each.text).partition(":")[0] for each in found] == ["0008", "0009", "0018", "0019"]


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        (None, None),
        ("", ()),
        ("2, 0", (2, 0)),
        ("0,2,-1,1", (0, 2)),
        ("0,7,1", (0,)),
        ("0,1,", (0, 1)),
        ("1,1", ()),
        ("1gpu2,0", (1, 0)),
        ("NoDevFiles", ()),
        ("GPU-b,GPU-aa1", (2, 0)),
        ("GPU-b,GPU-aa", (2,)),
        ("GPU-b,0", (2,)),
        ("0,GPU-b", (0,)),
        ("GPU-b,GPU-bb", ()),
        ("MIG-c2,MIG-c1", (1, 1)),
        ("MIG-GPU-bb/1/0", (2,)),
    ],
)
def test_visible_devices(devices, expected):
    gpus = tuple(Gpu(Location(), ids=ids) for ids in [("GPU-aa1",), ("GPU-aa2", "MIG-c1", "MIG-c2"), ("GPU-bb",)])
    assert visible_indices(devices, gpus) == expected


@pytest.mark.parametrize(("devices", "codes"), [(None, ["mig-order"]), ("0", ["mig-order"]), (uuid_of(1), [])])
@pytest.mark.parametrize("source", ["NVML", "nvidia-smi"])
def test_mig_on_another_gpu_puts_the_numbering_in_doubt(execute, standins, source, devices, codes):
    env = {"FAKE_GPUS": fake_gpus(ADDRESSES) + ",MIG-7", "CUDA_VISIBLE_DEVICES": devices, **torchrun_env(0, 2)}
    env |= {"NEMO_NUMA_CPUS": "none", "NEMO_NUMA_MEMORY": "none"}
    if source == "nvidia-smi":
        env |= {"LD_LIBRARY_PATH": None, "PATH": f"{standins.smi}:/usr/bin"}
    assert warning_codes(execute(RUN_TRUE, env).stderr) == codes


@pytest.mark.parametrize("answer", ["lost", "unknown"])
def test_lost_gpu_is_named_and_stops_only_its_own_rank(execute, answer):
    env = {"FAKE_GPUS": fake_gpus(sorted(ADDRESSES), ["H100", "H100", answer])}
    env |= {"NEMO_NUMA_CPUS": "none", "NEMO_NUMA_MEMORY": "none"}
    other_rank = execute(RUN_TRUE, {**env, **torchrun_env(0, 3)})
    assert other_rank.returncode == 0 and "code=gpu-lost the driver has lost GPU 2" in other_rank.stderr
    assert_refused(execute(RUN_TRUE, {**env, **torchrun_env(2, 3)}), "gpu-lost")
