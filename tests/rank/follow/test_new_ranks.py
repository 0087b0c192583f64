"""Which processes are new ranks, and which have only inherited a launcher's numbers."""

import json
import sys

import pytest

from tests.launchers.host import GPUS
from tests.rank.follow.conftest import SITE, WITH_MEMORY, bound_lines
from tests.support.standins import LONE_TASK, mpi_rank, rank_lines, torchrun_env, warning_codes, write_preamble

RUN = [sys.executable, "-m", "nemo_numa.run"]


def child_with(variables, code="print(cpus())"):
    """A statement that starts a Python child with these variables added."""
    return f"run_python({code!r}, **{ {name: str(value) for name, value in variables.items()} })"


@pytest.mark.parametrize(
    ("parent", "child", "cpus", "bound_ranks"),
    [
        pytest.param({}, torchrun_env(3, 4), [1], ["3"], id="a launcher's rank"),
        pytest.param({}, {"LOCAL_RANK": 3}, [1], ["unknown"], id="a script's rank"),
        pytest.param({}, {"LOCAL_RANK": 4}, [0, 1], [], id="a rank just past the last GPU"),
        pytest.param({}, {"LOCAL_RANK": 5, "CUDA_VISIBLE_DEVICES": 3}, [1], ["unknown"], id="a rank with its own GPU"),
        pytest.param({}, {"CUDA_VISIBLE_DEVICES": 3}, [0, 1], [], id="a GPU and no rank"),
        pytest.param(
            {},
            {**torchrun_env(1, 8), "NEMO_NUMA_NODES": "0,1,0,1,0,1,0,1"},
            [1],
            ["1"],
            id="more ranks than GPUs, with stated nodes",
        ),
        pytest.param(LONE_TASK, {"CUDA_VISIBLE_DEVICES": 3}, [0, 1], [], id="the child of a host's only task"),
        pytest.param({}, torchrun_env(0, 1), [0, 1], [], id="a host's only rank"),
        pytest.param(mpi_rank(0, 4), {"LOCAL_RANK": 3}, [0], ["0"], id="a rank exports LOCAL_RANK"),
        pytest.param(torchrun_env(0, 4), torchrun_env(3, 4), [0], ["0"], id="a rank rewrites its launcher's numbers"),
        pytest.param(mpi_rank(0, 4), torchrun_env(3, 4), [1], ["0", "3"], id="torchrun below a rank"),
        pytest.param(torchrun_env(0, 4), mpi_rank(3, 4), [1], ["0", "3"], id="mpirun below a rank"),
        pytest.param(torchrun_env(3, 4), {"CUDA_VISIBLE_DEVICES": 3}, [1], ["3"], id="a helper that sees the same GPU"),
    ],
)
def test_where_a_python_child_starts(followed, parent, child, cpus, bound_ranks):
    result = followed(child_with(child), parent)
    assert (result.stdout, bound_lines(result.stderr, "rank")) == (f"{cpus}\n", [(rank,) for rank in bound_ranks])


def test_spawned_worker_is_no_rank_whatever_its_parent_has_exported(followed):
    program = """
import multiprocessing
if __name__ == "__main__":
    os.environ["LOCAL_RANK"] = "3"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(cpus))
"""
    result = followed(program)
    assert (result.stdout, bound_lines(result.stderr)) == ("[0, 1]\n", [])


def test_launcher_below_a_moving_process_stays_and_a_child_without_gpus_goes_along(followed, tmp_path):
    (tmp_path / "torchrun").write_text("echo; read line")
    program = """
def start(command, **variables):
    child = subprocess.Popen(command, env={**os.environ, **variables}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
    return child
children = [start(["sh", "torchrun"]), start(["sh", "-c", "echo; read line"], CUDA_VISIBLE_DEVICES="")]
select(3)
print([cpus(child.pid) for child in children])
"""
    assert followed(program).stdout == "[[0, 1], [1]]\n"


@pytest.mark.parametrize(
    ("env", "lines"),
    [
        pytest.param(torchrun_env(3, 4), [("bound", "3", "4")], id="a rank"),
        pytest.param({}, [("following", "unknown", "unknown")], id="no rank"),
        pytest.param({"CUDA_VISIBLE_DEVICES": 3}, [("bound", "0", "1")], id="one GPU"),
        pytest.param({**LONE_TASK, "CUDA_VISIBLE_DEVICES": "0,3"}, [("following", "unknown", "unknown")], id="a task"),
        pytest.param({**LONE_TASK, "CUDA_VISIBLE_DEVICES": 3}, [("bound", "0", "1")], id="a task with one GPU"),
        pytest.param({**LONE_TASK, "NEMO_NUMA_NODES": 1}, [("bound", "0", "1")], id="a task with a stated node"),
    ],
)
def test_command_that_is_wrapped_twice_logs_one_line(on_two_nodes, env, lines):
    log = on_two_nodes([*RUN, "--", "env", *RUN, "--", "train.py"], env, "pass").stderr
    assert [(line["status"], line["rank"], line["world"]) for line in rank_lines(log)] == lines
    assert warning_codes(log) == []


@pytest.mark.parametrize("inner", [" ".join(RUN), "nemo-numa run", f"{sys.executable} -mnemo_numa run"])
def test_hook_leaves_our_own_wrapper_to_bind_by_its_own_options(on_two_nodes, inner):
    script = f"LOCAL_RANK=0 {inner} --numa-nodes 1 -- true"
    assert bound_lines(on_two_nodes([*RUN, "--", "sh", "-c", script]).stderr, "numa") == [("1",)]


def test_hook_leaves_a_preamble_to_bind_by_its_own_options(on_two_nodes, tmp_path):
    write_preamble(tmp_path / "task.numa.sh", ["true"], python=False, numa_nodes="1")
    script = f"LOCAL_RANK=0 {sys.executable} task.numa.sh"
    assert bound_lines(on_two_nodes([*RUN, "--", "sh", "-c", script]).stderr, "numa") == [("1",)]


def test_wrapped_torchrun_is_followed_and_not_bound(on_two_nodes, tmp_path):
    (tmp_path / "torchrun").write_text("#!/bin/sh\nnproc")
    (tmp_path / "torchrun").chmod(0o755)
    result = on_two_nodes([*RUN, "--", "./torchrun"], {"CUDA_VISIBLE_DEVICES": 3})
    assert (result.stdout, [line["status"] for line in rank_lines(result.stderr)]) == ("2\n", ["following"])


@pytest.mark.parametrize(("listed", "cpus"), [("2,3", [1]), ("0,3", [0, 1]), ("3,4", [0]), ("all", [0]), ("", [0])])
def test_jaxs_variable_outranks_the_local_rank_if_it_names_visible_gpus(followed, listed, cpus):
    assert followed("print(cpus())", {**mpi_rank(1, 2), "JAX_LOCAL_DEVICE_IDS": listed}).stdout == f"{cpus}\n"


@pytest.mark.parametrize(
    ("env", "cpus"),
    [
        pytest.param(torchrun_env(3, 4), [1], id="a rank for each GPU"),
        pytest.param({"LOCAL_RANK": 3, "WORLD_SIZE": 4}, [1], id="only the job's size is known"),
        pytest.param(torchrun_env(2, 3), [0, 1], id="fewer ranks than GPUs"),
    ],
)
def test_under_the_sites_switch_a_rank_that_uses_every_gpu_keeps_to_its_own(on_two_nodes, env, cpus):
    program = "[use(gpu) for gpu in range(4)]; print(cpus())"
    assert on_two_nodes([sys.executable, "train.py"], {**SITE, **env}, program).stdout == f"{cpus}\n"


def test_compiled_rank_that_is_alone_with_several_gpus_gets_all_their_nodes(on_two_nodes):
    log = on_two_nodes([*RUN, "--", "true"], LONE_TASK).stderr
    assert (bound_lines(log, "cpus"), warning_codes(log)) == ([("0-1",)], ["gpu-guessed"])


def test_rank_that_cannot_be_bound_leaves_the_cause_for_torchrun(on_two_nodes, tmp_path):
    env = {**torchrun_env(3, 4), "NEMO_NUMA_NODES": f"{GPUS[3]}=9", "TORCHELASTIC_ERROR_FILE": "error.json"}
    result = on_two_nodes([*RUN, "--", "true"], env)
    cause = json.loads((tmp_path / "error.json").read_text())["message"]["message"]
    assert (result.returncode, cause) == (78, result.stderr.strip())


def test_wrappers_options_reach_a_rank_and_outrank_its_variables(on_two_nodes):
    script = "NEMO_NUMA_NODES=0 LOCAL_RANK=0 python train.py"
    assert on_two_nodes([*RUN, "--numa-nodes=1,0", "--", "sh", "-c", script], program="print(cpus())").stdout == "[1]\n"


def test_found_rank_stops_if_the_driver_hangs(on_two_nodes):
    script = "FAKE_NVML=hang NEMO_NUMA_DRIVER_TIMEOUT=0.1 LOCAL_RANK=3 python -c pass"
    result = on_two_nodes([*RUN, "--", "sh", "-c", script])
    assert result.returncode == 78 and "code=driver-timeout" in result.stderr


def test_found_rank_gets_its_memory_policy_and_its_own_child_is_no_second_rank(followed):
    rank = "print(memory_policy(), flush=True); run_python('print(cpus())')"
    result = followed(child_with(torchrun_env(1, 4), rank), WITH_MEMORY)
    assert (result.stdout, bound_lines(result.stderr, "rank")) == ("prefer (many):0\n[0]\n", [("1",)])


@pytest.mark.parametrize(
    "line",
    ["python -W ignore -m torch.distributed.run", "python -uXutf8 -mtorch.distributed.run", "time nohup torchrun"],
)
def test_launcher_is_known_behind_flags_and_prefixes(on_two_nodes, line):
    result = on_two_nodes([*RUN, "--follow=off", "--", *line.split(), "train.py"], {"CUDA_VISIBLE_DEVICES": 3})
    assert result.returncode == 78 and "code=launcher-wrapped" in result.stderr
