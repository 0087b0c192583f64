"""`cluster claim`, and the page on claims."""

import re
import shlex

import pytest
import yaml

from nemo_numa import NumaError, preflight
from nemo_numa._cluster.names import CLUSTER_RUNTIME, TRAIN_JOB
from tests.cluster.support import dra
from tests.cluster.support.dra import CLASSES, NUMA_NODE, ROOT_COMPLEX, slices
from tests.cluster.support.objects import node, runtime
from tests.support.cli import assert_one_clear_line
from tests.support.docs import examples
from tests.support.in_process import cluster_command

GPU_BUSES, NIC_BUSES = ("0008:06", "0009:06", "0018:06", "0019:06"), ("0101:00", "0102:00", "0103:00", "0104:00")


@pytest.fixture
def write(save):
    def write(objects, *flags):
        return cluster_command("claim", "--json", "--from", save("devices.json", *objects), "--gpus", *flags)

    return write


@pytest.fixture
def capture(tmp_path):
    """Two NUMA nodes, each with two GPUs and two NICs under roots of their own."""

    def pci(bus, pci_class, vendor):
        return f'<pci busid="{bus}:00.0" class="{pci_class}" vendor="{vendor}" link_speed="32 GT/s" link_width="16"/>'

    text = '<system version="1">'
    for number in (0, 1):
        own = slice(2 * number, 2 * number + 2)
        devices = [pci(bus, "0x030200", "0x10de") for bus in GPU_BUSES[own]]
        devices += [pci(bus, "0x020700", "0x15b3") for bus in NIC_BUSES[own]]
        text += f'<cpu numaid="{number}" affinity="{0xF << 4 * number:08x}">{"".join(devices)}</cpu>'
    (tmp_path / "host.xml").write_text(f"{text}</system>")
    return tmp_path / "host.xml"


def shape(result):
    devices = result.json["template"]["spec"]["spec"]["devices"]
    counts = [request["exactly"]["count"] for request in devices["requests"]]
    return counts, [constraint["matchAttribute"] for constraint in devices.get("constraints", ())]


@pytest.mark.parametrize(
    ("gpus", "counts", "constraints"),
    [
        (1, [1, 1], [ROOT_COMPLEX]),
        (3, [2, 1, 1, 1], [ROOT_COMPLEX, ROOT_COMPLEX, NUMA_NODE]),
        (8, [2, 1] * 4, [ROOT_COMPLEX] * 4),
    ],
)
def test_pairs_by_root_and_keeps_to_one_numa_node(write, gpus, counts, constraints):
    assert shape(write([*CLASSES, *slices(), dra.holding("gpu-0")], gpus)) == (counts, constraints)


def test_one_root_over_all_numa_nodes_says_nothing(write):
    nics = [dra.nic(number, "r0", number // 2) for number in range(4)]
    assert "code=needs-topology" in write([*CLASSES, *slices([dra.gpu(0, "r0")], nics)], 1).stderr
    gpus = [dra.gpu(number, "r0", {NUMA_NODE: number // 2}) for number in range(4)]
    assert shape(write([*CLASSES, *slices(gpus, nics)], 2)) == ([2, 2], [NUMA_NODE])


@pytest.mark.parametrize(("first", "nics"), [(0, ["0101", "0102"]), (2, ["0103", "0104"])])
def test_a_capture_pairs_what_the_slices_do_not(write, fit, shared_data, capture, first, nics):
    paths = [shared_data / "dra" / "azure-gb300" / f"resourceslice-{driver}.yaml" for driver in ("dranet", "gpu")]
    objects = [*CLASSES, *(yaml.safe_load(path.read_text()) for path in paths)]
    assert "code=needs-topology" in write(objects, 2).stderr
    result = write(objects, 2, "--topology", capture, *(["--first-gpu", first] if first else [])).json
    assert (result["paired_by"], result["warning_codes"]) == ("address", ["pinned-claim"])
    devices = fit(result["template"], *objects).json["nodes"][0]["devices"]
    assert [name.rpartition("/")[2] for name in devices["gpus-a"]] == [f"gpu-{first}", f"gpu-{first + 1}"]
    assert [re.search(r"pci-(\d+)", name)[1] for name in devices["nics-a"]] == nics


def test_a_far_nic_is_a_warning(write, capture):
    gpus = [dra.gpu(n, None, {"resource.kubernetes.io/pciBusID": f"{bus}:00.0"}) for n, bus in enumerate(GPU_BUSES)]
    objects = [*CLASSES, *slices(gpus, [dra.nic(0, None, 0, {"dra.net/pciAddress": "0101:00:00.0"})])]
    result = write(objects, 4, "--topology", capture)
    assert (shape(result), result.json["warning_codes"]) == (([4, 1], []), ["nic-remote"])
    assert "code=too-few-devices" in write(objects, 2, "--topology", capture, "--first-gpu", 3).stderr


def test_numa_nodes_may_be_lists(write):
    numa_node = "resource.kubernetes.io/numaNode"
    gpus = [dra.gpu(number, None, {numa_node: number // 2}) for number in range(4)]
    nics = [dra.nic(number, attributes={numa_node: {"ints": [number, 1 - number]}}) for number in range(2)]
    assert shape(write([*CLASSES, *slices(gpus, nics)], 4)) == ([2, 1, 2, 1], [numa_node] * 2)


def test_a_table_of_nvidia_smi_has_no_addresses_to_pair_by(write, tmp_path):
    rows = ["\tGPU0\tmlx5_0\tCPU Affinity\tNUMA Affinity", "GPU0\t X \tPIX\t0-3\t0", "mlx5_0\tPIX\t X "]
    (tmp_path / "topo.txt").write_text("\n".join(rows) + "\n")
    gpu = dra.gpu(0, None, {"resource.kubernetes.io/pciBusID": "0008:06:00.0"})
    objects = [*CLASSES, *slices([gpu], [dra.nic(0, None, 0, {"dra.net/pciAddress": "0101:00:00.0"})])]
    result = write(objects, 1, "--topology", tmp_path / "topo.txt")
    assert_one_clear_line(result, 2, "needs-topology", "no PCI addresses", "nemo-numa capture")


def test_a_capture_of_another_machine(write, capture):
    gpu = dra.gpu(0, None, {"resource.kubernetes.io/pciBusID": "0000:99:00.0"})
    objects = [*CLASSES, *slices([gpu], [dra.nic(0, None, 0, {"dra.net/pciAddress": "0101:00:00.0"})])]
    assert_one_clear_line(write(objects, 1, "--topology", capture), 2, "other-machine", "0 of the slices' 1 GPU ")


def test_what_cannot_be_written(write, capture):
    usual = [*CLASSES, *slices()]
    crowded = [*CLASSES, *slices(nics=[dra.nic(number, f"r{number // 8}") for number in range(32)])]
    assert shape(write(crowded, 4))[0] == [2, 8, 2, 8]
    for code, result in [
        ("claim-cannot-fit", write(crowded, 8)),
        ("too-few-devices", write(usual, 9)),
        ("too-few-devices", write(usual, 1, "--node", "n2")),
        ("no-device-class", write(slices(), 1)),
        ("no-device-class", write(usual, 1, "--nic-class", "absent")),
        ("no-slices", write(CLASSES, 1)),
        ("other-machine", write(usual, 1, "--topology", capture, "--first-gpu", 0)),
        ("invalid-option", write(usual, 1, "--first-gpu", 0)),
        ("invalid-option", write(usual, 1, "--name", "My: claim")),
    ]:
        assert (result.returncode, result.stdout) == (2, "") and f"code={code}" in result.stderr


def test_the_page(judge, plane, upstream_crd, make_executor, tmp_path, monkeypatch):
    import nemo_run

    monkeypatch.chdir(tmp_path)
    judge.create(node(), *CLASSES, *slices())
    for line in "".join(examples("kubernetes/dra.md", "sh")).splitlines():
        command, _, output = line.partition(" > ")
        program, *words = shlex.split(command)
        text = plane.kubectl(*words) if program == "kubectl" else cluster_command(*words[1:]).stdout
        (tmp_path / (output or "verdicts")).write_text(text)
    assert "It would run now" in text

    plane.serve(TRAIN_JOB, upstream_crd("trainjobs-v2.3.0"))
    plane.serve(CLUSTER_RUNTIME, upstream_crd("clustertrainingruntimes-v2.3.0"))
    pod_spec = yaml.safe_load(examples("kubernetes/dra.md", "yaml")[-1])
    plane.create(runtime("torch-dra", **pod_spec))
    scope = {"run": nemo_run, "image": "example.com/train:1"}
    exec(examples("kubernetes/dra.md", "python")[0], scope)
    assert "gpus-2, which is not in the namespace default" in preflight(scope["executor"]).problems[0]
    plane.kubectl("apply", "-f", "claim.yaml")
    assert preflight(scope["executor"]).ok
    trainer = scope["executor"].get_job_body("job", [])["spec"]["trainer"]
    assert "resourcesPerNode" not in trainer and trainer["numProcPerNode"] == 2

    in_the_job = {"resourcesPerNode": {"claims": [{"name": "devices"}]}}
    for fields in ({"gpus_per_node": 4}, {"cpu_limits": "4"}, {"container_kwargs": in_the_job}):
        report = preflight(make_executor(**{"runtime_ref": "torch-dra", "gpus_per_node": None, **fields}))
        with pytest.raises(NumaError, match=r"drops the container's claims \(devices\).*nprocs_per_node"):
            _ = report.executor
    overridden = preflight(make_executor(pod_spec_overrides={"resourceClaims": pod_spec["resourceClaims"]}))
    assert overridden.unreplaceable[0].endswith("resourceClaims") and "nprocs_per_node" in str(overridden)
