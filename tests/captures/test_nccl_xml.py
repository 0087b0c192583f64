"""NCCL's dumps, and the files that vendors write by hand."""

import re

from tests.captures.samples import NCCL, edited, saved
from tests.rank.plan.models import codes_of, cpus_of, distances_of, nics_of, nodes_of, plan_file, refusal

TEXT = NCCL.read_text()
SECOND_PORT = '<net name="mlx5_3" dev="3" speed="200000" port="2" gdr="1"/>'


def labels(result):
    return [[nic.label for nic in rank.nics] for rank in result.ranks]


def test_a_dump_is_planned_in_dev_order():
    result = plan_file(NCCL)
    assert (nodes_of(result), cpus_of(result)) == ([1, 0], ["16-31,48-63", "0-15,32-47"])
    assert (labels(result), distances_of(result)) == ([["mlx5_2:1", "mlx5_3:1"], ["mlx5_0:1"]], ["PIX", "PXB"])
    assert (list(result.rejected_ports), result.warnings) == (["mlx5_1:1"], [])  # eth0 is no RDMA port.


def test_merged_and_data_direct_devices_are_their_ports(tmp_path):
    merged = '<net name="mlx5_2+mlx5_3" dev="5" speed="400000" port="1"/>'
    for nets in (merged, merged + SECOND_PORT):
        result = plan_file(edited(tmp_path, NCCL, (SECOND_PORT, nets), ('"mlx5_0"', '"mlx5_0_dma"')))
        assert labels(result) == [["mlx5_2:1", "mlx5_3:1"], ["mlx5_0:1"]]


def test_two_ports_of_one_device_keep_their_numbers(tmp_path):
    path = edited(tmp_path, NCCL, ("mlx5_2", "mlx4_0"), ("mlx5_3", "mlx4_0"), ('port="2"', 'port="3"'))
    assert labels(plan_file(path))[0] == ["mlx4_0:1", "mlx4_0:2"]


def test_a_vendors_file_has_no_names_and_goes_by_class_address_and_link(tmp_path):
    text = re.sub(r'<nic>.*?</nic>|<gpu .*?/>| (vendor|affinity)="[^"]*"', "", TEXT, flags=re.DOTALL)
    first, second = plan_file(saved(tmp_path, text)).as_json()["ranks"]
    assert (first["gpu_pci"], first["numa"], first["cpus"], second["numa"]) == ("0000:15:00.0", 0, None, 1)
    assert first["nics"] == [{"name": None, "port": 1, "pci": "0000:16:00.0", "distance": "PXB"}]


def test_a_file_without_classes_or_cores_says_so(tmp_path):
    error = refusal(plan_file, saved(tmp_path, re.sub(r'<gpu .*?/>| class="[^"]*"', "", TEXT)))
    assert (error.code, error.exit_code, "class" in error.cause) == ("no-gpu", 2, True)
    assert "share a core" in refusal(plan_file, NCCL, cpus="exclusive").cause


def test_node_minus_one_is_unknown_and_never_a_number(tmp_path):
    path = edited(tmp_path, NCCL, ('numaid="1"', 'numaid="-1"'))
    assert refusal(plan_file, path).code == "no-locality"
    alone = '<system version="1"><cpu numaid="-1"><pci busid="0000:00:1e.0" class="0x030200"/></cpu></system>'
    result = plan_file(saved(tmp_path, alone))
    assert (nodes_of(result), codes_of(result)) == ([None], ["nodes-unnumbered"])


def test_one_mask_on_two_nodes_is_the_files_fault(tmp_path):
    error = refusal(plan_file, saved(tmp_path, re.sub(r'affinity="[^"]*"', 'affinity="0000ffff"', TEXT)))
    assert (error.code, error.exit_code) == ("bad-topology", 2)
    assert "CPUs 0-15 to both node 0 and 1" in error.cause and error.remedy.startswith("correct the file")


def test_each_partition_of_an_amd_gpu_is_a_gpu(tmp_path):
    def node(number, *devices):
        gpus = "".join(f'<gpu dev="{device}"/>' for device in devices)
        return f'<cpu numaid="{number}"><pci busid="000{number}:02:00.0" vendor="0x1002">{gpus}</pci></cpu>'

    result = plan_file(saved(tmp_path, f'<system version="2">{node(0, 2, 3)}{node(1, 0, 1)}</system>'))
    assert (nodes_of(result), result.ranks[1].gpu_pci) == ([1, 1, 0, 0], "0001:02:00.1")


def test_of_several_hosts_the_first_is_planned(tmp_path):
    cpus = TEXT[TEXT.index("<cpu") : TEXT.index("</system>")]
    hosts = "".join(cpus.replace("<cpu ", f'<cpu host_hash="{name}" ') for name in ("0xa", "0xb"))
    result = plan_file(saved(tmp_path, f'<system version="1">{hosts}</system>'))
    assert (nics_of(result), codes_of(result)) == (nics_of(plan_file(NCCL)), ["several-machines"])
