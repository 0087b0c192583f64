"""`nvidia-smi topo -m`, as people paste it and as different drivers print it."""

import re

import pytest

from tests.captures.samples import SMI, edited, saved
from tests.rank.plan.models import codes_of, cpus_of, distances_of, memory_of, nics_of, nodes_of, plan_file, refusal

TEXT = SMI.read_text()
TABLE, LEGENDS = TEXT.split("\n\n", 1)
HEADER = TABLE.splitlines()[0]


def markdown(table):
    rows = [[cell.strip() for cell in row.replace("\t\t", "\t").split("\t")] for row in table.splitlines()]
    rows = [[f"**{row[0]}**" if row[0] else "", *row[1:]] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def prefixed(prefix):
    return "".join(prefix + line for line in TEXT.splitlines(keepends=True))


PASTES = {
    "tabs": TEXT,
    "spaces": TEXT.expandtabs(),
    "single spaces": re.sub(r"[ \t]+", " ", TEXT),
    "no-break spaces": TEXT.expandtabs().replace(" ", "\xa0"),
    "colour codes": TEXT.replace("\tGPU0", "\t\x1b[4mGPU0", 1).replace(" ID", " ID\x1b[0m"),
    "colour codes without escapes": TEXT.replace("\tGPU0", "\t[4mGPU0", 1).replace(" ID", " ID[0m"),
    "prompt": f"root@gpu0:~# nvidia-smi topo -m\n{TEXT}root@gpu0:~# ",
    "CRLF": TEXT.replace("\n", "\r\n"),
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 without a BOM": TEXT.encode("utf-16-le"),
    "indented": prefixed("    "),
    "quoted": prefixed("> "),
    "srun --label": prefixed("0: "),
    "code fence": f"<details>\n\n```text\n{TEXT}```\n</details>",
    "Markdown": markdown(TABLE) + "\n\n" + LEGENDS.replace("_", "\\_"),
    "en dashes": TEXT.replace("-", "\u2013"),
    "in a bug report": f"GPU0 has the wrong CPU Affinity, I think:\n{TEXT}Is GPU1 slow?",
    "twice": TEXT + TEXT,
    "header quoted above": f"> {HEADER}\nWhat do these mean?\n{TEXT}",
    "header again within": TEXT.replace("\nGPU2", f"\n{HEADER}\nGPU2"),
    "header twice on its line": HEADER + TEXT,
    "quoted twice": prefixed(">>"),
    "header run together": TEXT.replace(HEADER, HEADER.replace("\t", "")),
    "cells run together": re.sub(r"(?<!\d)\t+|\t+(?![\d\t])", "", TEXT),
    "with topo -p2p": f"{TEXT}\n\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tOK\tX\n",
    "names in the header": TABLE.replace("NIC0", "mlx5_0").replace("NIC1", "mlx5_1").replace("NIC2", "mlx5_10"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_every_paste_gives_the_same_plan(tmp_path, paste):
    result = plan_file(saved(tmp_path, PASTES[paste]))
    assert (nodes_of(result), cpus_of(result)) == ([0, 0, 1, 1], ["0-15,32-47"] * 2 + ["16-31,48-63"] * 2)
    assert nics_of(result) == ["mlx5_1", "mlx5_10", "mlx5_0", "mlx5_0"]
    assert (distances_of(result), result.warnings) == (["PIX", "PXB", "PHB", "NODE"], [])


def test_without_a_legend_nics_keep_their_column_names_and_cannot_be_exported(tmp_path):
    path = saved(tmp_path, TABLE)
    assert nics_of(plan_file(path)) == ["NIC1", "NIC2", "NIC0", "NIC0"]
    assert "names" in refusal(plan_file, path, nic_export="ucx").cause


def two_gpus(folder, first, second, columns="CPU Affinity\tNUMA Affinity\tGPU NUMA ID", tabs=True):
    text = f"\tGPU0\tGPU1\t{columns}\nGPU0\t X \tNV18\t{first}\nGPU1\tNV18\t X \t{second}\n"
    return saved(folder, text if tabs else text.expandtabs())


@pytest.mark.parametrize("tabs", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "nodes", "cpus"),
    [
        ("0-71\t0,3-9,11-17\t2", "72-143\t1,19-25,27-33\t18", [0, 1], ["0-71", "72-143"]),
        ("0-71\t0,2-17\t\tN/A", "72-143\t1,18-33\t\tN/A", [0, 1], ["0-71", "72-143"]),
        ("0-3\t1\t\tN/A", "\t3\t\tN/A", [1, 3], ["0-3", None]),  # A cpuset that misses the second GPU.
        ("0-15\t\tN/A", "0-15\t\tN/A", [None, None], ["0-15", "0-15"]),
        ("0-15\tN/A\t\tN/A", "0-15\tN/A\t\tN/A", [None, None], ["0-15", "0-15"]),
    ],
)
def test_affinity_columns(tmp_path, first, second, nodes, cpus, tabs):
    result = plan_file(two_gpus(tmp_path, first, second, tabs=tabs))
    assert (nodes_of(result), cpus_of(result)) == (nodes, cpus)


def with_nics(folder, gpu_link, *gpus):
    """Each of `gpus` is its links to two NICs, and its affinities."""
    lines = ["\t".join(["", *(f"GPU{gpu}" for gpu in range(len(gpus))), "mlx5_0\tmlx5_1\tCPU Affinity\tNUMA Affinity"])]
    for gpu, rest in enumerate(gpus):
        links = ["X" if other == gpu else gpu_link for other in range(len(gpus))]
        lines.append("\t".join([f"GPU{gpu}", *links, *rest.split()]))
    return saved(folder, "\n".join(lines))


@pytest.mark.parametrize(
    ("gpu_link", "gpus", "distances", "codes"),
    [
        pytest.param(
            "NV18",
            ["SYS SYS 0-71 0,3-9,11-17", "SYS SYS 72-143 1,19-25,27-33"],
            ["unknown"] * 2,
            ["nic-distance-unknown"],
            id="GB200",
        ),
        pytest.param(
            "NV18",
            ["SYS SYS 0-71 0", "SYS SYS 72-143 1"],
            ["unknown"] * 2,
            ["nic-distance-unknown"],
            id="GB200 without GPU memory nodes",
        ),
        pytest.param(
            "NV18",
            ["PIX SYS 0-7 0", "SYS SYS 0-7 0", "SYS SYS 8-15 1"],
            ["PIX", "NODE", "unknown"],
            ["nic-distance-unknown"],
            id="SYS for NODE",
        ),
        pytest.param("NV18", ["PIX SYS 0-7 0", "SYS PIX 8-15 1"], ["PIX"] * 2, [], id="no doubt matters"),
        pytest.param("NODE", ["SYS SYS 0-7 0"] * 2, ["SYS"] * 2, ["nic-remote"], id="really on another node"),
    ],
)
def test_sys_is_believed_only_where_the_table_tells_nodes_apart(tmp_path, gpu_link, gpus, distances, codes):
    result = plan_file(with_nics(tmp_path, gpu_link, *gpus))
    assert (distances_of(result), codes_of(result)) == (distances, codes)


def test_nodes_that_share_cpus_are_the_tables_fault(tmp_path):
    error = refusal(plan_file, two_gpus(tmp_path, "0-15\t0\t\tN/A", "0-15\t1\t\tN/A"))
    assert error.code == "bad-topology" and "pasted unchanged" in error.remedy


def test_old_drivers_give_cpus_but_no_node_numbers(tmp_path):
    result = plan_file(two_gpus(tmp_path, "20-39", "0-19", columns="CPU Affinity"))
    assert (nodes_of(result), cpus_of(result), memory_of(result)) == (
        [None] * 2,
        ["20-39", "0-19"],
        ["preferred-many"] * 2,
    )
    assert codes_of(result) == ["nodes-unnumbered"]


def test_a_vm_that_hides_locality_needs_numa_nodes(tmp_path):
    path = two_gpus(tmp_path, "0-191\t0-1\t\tN/A", "0-191\t0-1\t\tN/A")
    error = refusal(plan_file, path)
    assert (error.exit_code, "--numa-nodes" in error.remedy) == (1, True)
    assert nodes_of(plan_file(path, numa_nodes="0,1")) == [0, 1]


def test_the_only_listed_node_is_not_taken_for_the_only_node(tmp_path):
    path = two_gpus(tmp_path, "16-31\t1\t\tN/A", "N/A\tN/A\t\tN/A")
    assert refusal(plan_file, path).code == "no-locality"
    result = plan_file(path, 1, memory="host", cpus="0-1,16")
    assert (cpus_of(result), codes_of(result)) == (["0-1,16"], ["cpus-remote", "nodes-missing", "one-rank-many-gpus"])


def test_a_gpu_with_a_blank_cpu_affinity_is_never_planned_in_silence(tmp_path):
    result = plan_file(saved(tmp_path, TEXT.replace("16-31,48-63", "", 1)))
    assert (nodes_of(result), codes_of(result)) == ([0, 0, 1, 1], ["cpus-blank"])
    assert "of GPU2 is blank" in result.warnings[0].cause
    without_a_node = saved(tmp_path, TEXT.replace("16-31,48-63\t1", "\t", 1))
    assert refusal(plan_file, without_a_node).code == "no-locality"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(TEXT.replace("\t", ""), "line 2, the row of GPU0, has 2 values", id="no tabs"),
        pytest.param(re.sub(r"(\d)\t(\d)", r"\1\2", TEXT), "lists overlap", id="CPUs and node"),
        pytest.param(
            TEXT.replace("NODE\t0-15", "NV180-15", 1), "line 2, the row of GPU0, does not", id="link and CPUs"
        ),
    ],
)
def test_numbers_that_ran_together_are_not_guessed_apart(tmp_path, text, words):
    error = refusal(plan_file, saved(tmp_path, text))
    assert error.exit_code == 2 and words in error.cause and "run together" in error.cause


def test_a_list_that_nvidia_smi_cut_short_gets_a_warning(tmp_path):
    path = two_gpus(tmp_path, "0,2,4,6,8,10\t0\t\tN/A", "1,3,5,7,9,11\t1\t\tN/A")
    assert codes_of(plan_file(path)) == ["cpus-cut-short"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("CPU Affinity", "", "CPU Affinity column"),
        ("GPU3\tSYS\tSYS\tNV4\t X ", "", "row for GPU3"),
        ("\tPIX\tNODE\t0-15", "\tPIX\t0-15", "row of GPU0"),
        ("\tPIX\tNODE\t0-15", "\tPIX\tFAR\t0-15", "no PCI distance"),
        ("\tPIX\tNODE\t0-15", "\tPIX\tNODE\t15-0", "runs backwards"),
        ("  NIC2: mlx5_10", "", "legend is cut short"),
        ("NIC Legend:", TEXT.replace("0-15", "0-14"), "2 tables that differ"),
    ],
)
def test_a_damaged_table_is_refused(tmp_path, old, new, words):
    error = refusal(plan_file, edited(tmp_path, SMI, (old, new)))
    assert (error.exit_code, words in error.cause) == (2, True), error.cause


def test_a_cut_anywhere_in_the_gpu_rows_is_refused(tmp_path):
    for length in range(TEXT.index("\nNIC0")):
        assert refusal(plan_file, saved(tmp_path, TEXT[:length])).exit_code == 2, length


@pytest.mark.parametrize(
    "text",
    [
        "Failed to run topology matrix",
        "\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\nGPU0\t X \tFailed to run topology matrix",
        "Failed to initialize NVML: Driver/library version mismatch",
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
        "bash: nvidia-smi: command not found",
    ],
)
def test_a_failure_of_nvidia_smi_is_not_blamed_on_the_paste(tmp_path, text):
    (tmp_path / "topo.txt").write_text(f"{text}\n")
    error = refusal(plan_file, tmp_path / "topo.txt")
    assert "nvidia-smi itself failed" in error.cause and "nemo-numa capture" in error.remedy
