import itertools
import os
import shlex
import subprocess

import pytest

from nemo_numa._submit.archive import zip_as_argument
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import command

HGX = ("--platform", "hgx", "--fabric", "ib")
STACKS = list(itertools.product(["gb", "hgx", "vr"], ["ib", "nonvlink", "nvl", "roce"], ["off", "sharp"]))
PLUGIN = "/opt/hpcx/nccl_spectrum-x_plugin/lib"

# Written out by fabric, where the product holds them by condition.
_TCP = "UCX_TLS=tcp UCX_NET_DEVICES=eth0 OMPI_MCA_coll_hcoll_enable=0"
_TUNED = """NCCL_IB_NET_LATENCY=50 NCCL_IB_ADAPTIVE_ROUTING=1 NCCL_NVLS_NCHANNELS=24 NCCL_P2P_NET_CHUNKSIZE=524288
    NCCL_NVLS_CHUNKSIZE=262144 NCCL_IB_ADDR_FAMILY=AF_INET6 NCCL_IB_TC=96"""
BY_FABRIC = {
    "ib": f"UCX_NET_DEVICES={','.join(f'ibp{n}:1' for n in range(8))} SHARP_COLL_ENABLE_PCI_RELAXED_ORDERING=1",
    "nvl": f"{_TCP} NCCL_NET_PLUGIN=none",
    "roce": f"{_TCP} {_TUNED} NCCL_NET_PLUGIN=none NCCL_NVLSTREE_MAX_CHUNKSIZE=262144 NCCL_IB_ADDR_RANGE=fd02::/16",
    "nonvlink": f"""{_TCP} {_TUNED} NVIDIA_IMEX_CHANNELS=0 NCCL_MNNVL_ENABLE=1 NCCL_CUMEM_ENABLE=1 NCCL_SHM_DISABLE=1
        NCCL_P2P_DISABLE=1 NCCL_TESTS_SPLIT_MASK=0x3""",
}
ON_IB = {"off": "NCCL_NET_PLUGIN=none NCCL_COLLNET_ENABLE=0", "sharp": "NCCL_ALGO=COLLNETCHAIN NCCL_COLLNET_ENABLE=1"}
GB_NVL = "NVIDIA_IMEX_CHANNELS=0 NCCL_NET_GDR_C2C=1 NCCL_MNNVL_ENABLE=1 NCCL_CUMEM_ENABLE=1 NCCL_SHM_DISABLE=0"


@pytest.fixture
def dry_run(monkeypatch):
    def run(*args, **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return command("nccl-test", "--dry-run", *args)

    return run


def commands(result):
    assert result.returncode == 0, result.stderr
    return [shlex.split(line)[1:] for line in result.stdout.splitlines() if line.startswith("command: ")]


def exported(result):
    return [value for flag, value in itertools.pairwise(commands(result)[0]) if flag == "-x"]


def test_the_stacks_are_listed_in_order():
    expected = ["--platform {} --fabric {} --collnet {}".format(*stack) for stack in STACKS]
    assert command("nccl-test", "--list-stacks").stdout.splitlines() == expected
    assert len(command("nccl-test", "--list-stacks", "--json").json["stacks"]) == 24


@pytest.mark.parametrize(("platform", "fabric", "collnet"), STACKS)
def test_each_stack(dry_run, platform, fabric, collnet):
    expected = ["NCCL_SOCKET_IFNAME=eth0", "NCCL_IB_HCA=ibp", *BY_FABRIC[fabric].split()]
    expected += ON_IB[collnet].split() if fabric == "ib" else []
    expected += GB_NVL.split() if (platform, fabric) == ("gb", "nvl") else []
    expected += [f"LD_LIBRARY_PATH={PLUGIN}" if (platform, fabric) == ("gb", "roce") else "LD_LIBRARY_PATH"]
    result = dry_run("--platform", platform, "--fabric", fabric, "--collnet", collnet)
    assert sorted(exported(result)) == sorted(expected)
    start = "mpirun --bind-to none -x" if platform == "gb" else "mpirun -np 64 --bind-to none -x"
    assert " ".join(commands(result)[0]).startswith(start)


@pytest.mark.parametrize("rest", [[], ["--"], ["", "--", ""]])
def test_with_no_binary_all_four_run(dry_run, rest):
    result = dry_run("", *HGX, *rest)
    assert result.stdout.splitlines()[:2] == [
        "stack: --platform hgx --fabric ib --collnet off",
        "benchmark 1/4 (all_reduce_perf):",
    ]
    sizes = {
        "all_reduce": "512M -e 8G",
        "all_gather": "512M -e 8G",
        "alltoall": "8M -e 64M",
        "reduce_scatter": "512M -e 8G",
    }
    expected = [f"/opt/nccl_tests/build/{name}_perf -b {size} -f 2 -g 1 -w 2 -n 20" for name, size in sizes.items()]
    assert [" ".join(words[-13:]) for words in commands(result)] == expected


@pytest.mark.parametrize(
    ("given", "end"),
    [
        ("sendrecv_perf", "/opt/nccl_tests/build/sendrecv_perf -b 512M -e 8G -f 2 -g 1 -w 2 -n 20"),
        ("./alltoall_perf", " ./alltoall_perf -b 8M -e 64M -f 2 -g 1 -w 2 -n 20"),
        ("-- all_gather_perf -b 8", "/opt/nccl_tests/build/all_gather_perf -b 8"),
        ("all_gather_perf --json --np 3", "/opt/nccl_tests/build/all_gather_perf --json --np 3"),
        ("~/x ~/y a~/z", " /home/me/x /home/me/y a~/z"),
        ("--build-dir ~/build x -n 1", " /home/me/build/x -n 1"),
        ("-- -x/y -n 1", " ./-x/y -n 1"),
    ],
)
def test_a_named_binary(dry_run, given, end):
    [words] = commands(dry_run(*HGX, *given.split(), HOME="/home/me"))
    assert " ".join(words).endswith(end)


@pytest.mark.parametrize(
    ("flags", "env", "count"),
    [
        (["--np", "3"], {"NP": "junk"}, "3"),
        ([], {"NP": "5", "WORKERS": "2", "GPUS": "8"}, "5"),
        ([], {"NP": "", "WORKERS": "2", "GPUS": "8"}, "16"),
        ([], {"WORKERS": "2"}, "64"),
    ],
)
def test_the_process_count(dry_run, flags, env, count):
    assert commands(dry_run(*HGX, *flags, **env))[0][1:3] == ["-np", count]


def test_later_sources_of_variables_win(dry_run):
    env = {"NCCL_SOCKET_IFNAME": "own", "NCCL_IB_HCA": "own", "SHARP_X": "1", "OMPI_MCA_btl": "self", "OTHER": "1"}
    extra = "NCCL_IB_HCA==a:1,b:1,A=x=y,  B=,,C=1 NP=4 OMPI_ALLOW_RUN_AS_ROOT=1"
    result = dry_run(*HGX, **env, EXTRA_MPI_ENV=extra, WORKERS="2", LD_LIBRARY_PATH="/lib")
    variables = exported(result)
    assert {"NCCL_SOCKET_IFNAME", "NCCL_IB_HCA==a:1,b:1", "SHARP_X", "OMPI_MCA_btl"} <= set(variables)
    assert result.stdout.splitlines()[-1] == "passed by name: NCCL_SOCKET_IFNAME=own OMPI_MCA_btl=self SHARP_X=1"
    assert {"A=x=y", "B=", "C=1", "LD_LIBRARY_PATH=/lib"} <= set(variables)
    names = [variable.partition("=")[0] for variable in variables]
    assert len(set(names)) == len(names)
    assert set(names).isdisjoint({"OTHER", "NP", "WORKERS", "EXTRA_MPI_ENV", "OMPI_ALLOW_RUN_AS_ROOT"})


@pytest.mark.parametrize("flags", [(), ("--json",), ("--compare",)])
def test_no_secret_is_printed_or_put_in_an_argument(dry_run, flags):
    inherited = {
        "NVIDIA_API_KEY": "hunter2",
        "NVIDIA_ANYTHING": "hunter2",
        "NCCL_PROFILER_TOKEN": "hunter2",
        "UCX_ENDPOINT": "https://me:hunter2@example.com",
        "OMPI_MCA_mca_base_env_list": "A=1;HF_TOKEN=hunter2",
    }
    result = dry_run(*HGX, *flags, **inherited, EXTRA_MPI_ENV="WANDB_API_KEY=hunter2,HF=hf_hunter2" + "aB3" * 9)
    assert result.returncode == 0 and "hunter2" not in result.stdout + result.stderr
    assert all(name in result.stdout for name in [*inherited, "WANDB_API_KEY"])


def test_an_error_quotes_no_secret(dry_run):
    assert "hunter2" not in dry_run(*HGX, EXTRA_MPI_ENV="PASSWORD=my hunter2").stderr


@pytest.mark.parametrize(("own", "expected"), [("", PLUGIN), ("/a:/b", f"{PLUGIN}:/a:/b")])
def test_the_plugin_goes_first_with_no_empty_entry(dry_run, own, expected):
    result = dry_run("--platform", "gb", "--fabric", "roce", LD_LIBRARY_PATH=own)
    assert f"LD_LIBRARY_PATH={expected}" in exported(result)


def test_the_printed_command_gives_a_shell_the_same_words(dry_run):
    args = (*HGX, "--bind", "x", "$(false) 'a' \"b\" é", "line\nbreak \x1b[31m \\ '")
    words = dry_run("--json", *args, NCCL_X="a b;c").json["commands"][0]["command"]
    printed = dry_run(*args).stdout.splitlines()[2].removeprefix("command: ")
    shell = subprocess.run(["bash", "-c", f"printf '%s\\0' {printed}"], capture_output=True, check=True)
    assert printed.isprintable() and os.fsdecode(shell.stdout).split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("args", "env", "word"),
    [
        ((), {}, "--platform is required"),
        (HGX[:2], {}, "--fabric is required"),
        ((*HGX, "--collnet", "on"), {}, "off, sharp"),
        ((*HGX, "--np", "1.5"), {}, "--np"),
        ((*HGX, "--np", "0"), {}, "--np"),
        (HGX, {"NP": "x"}, "NP"),
        (HGX, {"WORKERS": "2", "GPUS": "eight"}, "GPUS"),
        (HGX, {"EXTRA_MPI_ENV": "A=1, b"}, "EXTRA_MPI_ENV"),
        ((*HGX, "a;b"), {}, "bad-benchmark"),
        ((*HGX, "_a"), {}, "bad-benchmark"),
        ((*HGX, "a", ":", "b"), {}, "another program"),
        ((*HGX, "--min-busbw", "nan"), {}, "--min-busbw"),
        ((*HGX, "--cpus", "socket"), {}, "--bind"),
        ((*HGX, "--pairs", "3"), {}, "--compare"),
        ((*HGX, "--bind"), {"NEMO_NUMA_CPUS": "all"}, "NEMO_NUMA_CPUS"),
        ((*HGX, "--bind", "x", "-g", "8"), {}, "several GPUs"),
        ((*HGX, "--bind", "x", "--nthreads=10"), {}, "several GPUs"),
        ((*HGX, "--bind"), {"NCCL_TESTS_DEVICE": "4"}, "NCCL_TESTS_DEVICE"),
        ((*HGX, "--compare"), {"EXTRA_MPI_ENV": "NCCL_TESTS_DEVICE=0"}, "NCCL_TESTS_DEVICE"),
        (("--from-log", "x"), {}, "runs nothing"),
    ],
)
def test_bad_usage_gets_one_line(dry_run, args, env, word):
    assert_one_clear_line(dry_run(*args, **env), 2, word)


@pytest.mark.parametrize(
    ("flags", "device"), [("", "4"), ("--bind --numa-nodes 1,1", "4"), ("--bind --gpus-per-rank 2 x -g 2", "-1")]
)
def test_the_benchmark_may_choose_its_gpus_where_no_binding_contradicts_it(dry_run, flags, device):
    assert "NCCL_TESTS_DEVICE" in commands(dry_run(*HGX, *flags.split(), NCCL_TESTS_DEVICE=device))[0]


def test_a_missing_mpirun(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_one_clear_line(command("nccl-test", *HGX), 2, "cannot start mpirun")


def test_a_bound_command_carries_the_zip_and_fits_one_argument(dry_run):
    """Open MPI joins a command's words into one variable, for which Linux allows 128 KiB."""
    [words] = commands(dry_run(*HGX, "--bind", "all_reduce_perf"))
    assert words.count(zip_as_argument()) == 1 and len(" ".join(words)) < 128 * 1024
