"""`nemo-numa plan`: its options, table and JSON."""

import json

import pytest

from tests.captures.samples import CAPTURE, HWLOC, SMI, edited
from tests.rank.plan.models import codes_of, cpus_of, nodes_of, plan_file, refusal
from tests.support.cli import assert_one_clear_line, nemo_numa


def test_json_from_standard_input():
    result = nemo_numa("plan", "--json", "--topology", "-", "--ranks", 1, input=HWLOC.read_text())
    report = json.loads(result.stdout)
    assert [each["port"] for each in report.pop("rejected_nics")] == ["mlx5_2:1", "mlx5_0:1"]
    rank = {"local_rank": 0, "gpu_pci": "0000:80:01.0", "numa": 1, "cpus": "2-3,6-7"}
    rank["memory"] = {"policy": "preferred-many", "nodes": [1]}
    rank["nics"] = [{"name": "mlx5_3", "port": 1, "pci": "0000:80:03.0", "distance": "PHB"}]
    rank |= {"room": None, "gpus": ["0000:80:01.0"], "numa_nodes": [1], "helper_cpus": None}
    assert "gpus_per_rank" in report.pop("warnings")[0]
    assert report.pop("priority_cores") is None
    assert report == {"schema": 1, "source": "hwloc", "warning_codes": ["one-rank-many-gpus"], "ranks": [rank]}


def test_variables_apply_to_a_file_but_the_shells_gpus_do_not():
    variables = {"NEMO_NUMA_MEMORY": "preferred", "NEMO_NUMA_CPUS": "socket", "NCCL_IB_HCA": "=mlx5_0"}
    result = nemo_numa(
        "plan", "--topology", CAPTURE, "--cpus", "exclusive", env={**variables, "CUDA_VISIBLE_DEVICES": "0"}
    )
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "7 0000:c4:00.0 1 56-63,120-127 preferred:1 mlx5_0:1 (SYS) -" in rows
    assert "mlx5_1:1 the filter =mlx5_0 leaves it out" in rows
    assert (result.returncode, result.stdout.count("code=nic-remote"), "\x1b" in result.stdout) == (0, 4, False)


def test_what_ifs():
    result = plan_file(CAPTURE, visible_devices="5,4,0", allowed_cpus="0-7,32-47", cpus="exclusive")
    assert [rank.gpu_pci for rank in result.ranks] == ["0000:94:00.0", "0000:93:00.0", "0000:13:00.0"]
    assert cpus_of(result) == ["32-39", "40-47", "0-7"]


def test_fewer_ranks_leave_the_other_gpus_their_share():
    assert cpus_of(plan_file(CAPTURE, 2, cpus="exclusive")) == ["0-7,64-71", "8-15,72-79"]


@pytest.mark.parametrize(
    "what_if",
    [
        {"ranks": 0},
        {"ranks": 10**9},
        {"visible_devices": "0,9"},
        {"visible_devices": "1,1"},
        {"visible_devices": ""},
        {"visible_devices": "GPU-1234"},
        {"allowed_cpus": "0-99999999999"},
        {"allowed_cpus": ""},
        {"cpus": "fastest"},
    ],
    ids=str,
)
def test_a_wrong_what_if_is_bad_usage(what_if):
    error = refusal(plan_file, CAPTURE, **what_if)
    assert (error.code, error.exit_code) == ("bad-option", 2)


def test_a_rank_that_cannot_be_placed_is_a_finding():
    result = nemo_numa("plan", "--topology", CAPTURE, "--allowed-cpus", "0-31")
    assert_one_clear_line(result, 1, "misses the GPU's node 1")


def test_on_error_warn_shows_the_ranks_that_would_run_unbound():
    result = plan_file(SMI, allowed_cpus="0-15", on_error="warn")
    assert (nodes_of(result), codes_of(result)) == ([0, 0, None, None], ["cpuset-misses-node"])


def test_an_address_that_names_no_device_gets_a_warning():
    assert codes_of(plan_file(CAPTURE, numa_nodes="0000:99:00.0=1")) == ["unknown-address"]


def test_names_stay_text_in_the_terminal(tmp_path):
    path = edited(tmp_path, CAPTURE, ('"mlx5_0"', '"[red]a\\u001b]0;b\\u0007\\n:smile:é"'))
    result = nemo_numa("plan", "--topology", path, env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"})
    assert "[red]a\\x1b]0;b\\x07\\n:smile:\\xe9:1 (PIX)" in result.stdout


def test_the_picture_never_overwrites_the_topology(tmp_path):
    path = edited(tmp_path, CAPTURE)
    assert_one_clear_line(nemo_numa("plan", "--topology", path, "--svg", path), 2, "overwritten")
    assert path.read_text() == CAPTURE.read_text()
