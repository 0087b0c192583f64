"""A rank that something else binds too: numactl, taskset, torchrun or the program itself."""

import sys

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.rank.follow.conftest import WITH_MEMORY, add_driver_program, bound_lines
from tests.support.paths import require_program
from tests.support.standins import fake_gpus, torchrun_env, warning_codes

INTERLEAVE = 3  # MPOL_INTERLEAVE
RUN = [sys.executable, "-m", "nemo_numa.run"]


@pytest.mark.parametrize("env", [{}, torchrun_env(1, 4), torchrun_env(1, 2)], ids=["lone", "rank", "tentative"])
@pytest.mark.parametrize("set_by", ["numactl", "the program"])
def test_auto_keeps_a_policy_that_has_the_gpus_node(followed, env, set_by):
    before = [require_program("numactl"), "--interleave=0"] * (set_by == "numactl")
    first = f"set_memory_policy({INTERLEAVE}, 0)" * (set_by == "the program")
    result = followed(f"{first}\nuse(1); print(cpus(), memory_policy())", {**WITH_MEMORY, **env}, before)
    assert (result.stdout, warning_codes(result.stderr)) == ("[0] interleave:0\n", [])
    assert bound_lines(result.stderr, "memory", "status")[-1] == ("interleave:0", "bound")


def test_strict_bind_that_is_kept_is_not_forced_on_other_threads(followed):
    program = "set_memory_policy(0); use(1); print(memory_policy())"
    before = [require_program("numactl"), "--membind=0"]
    assert followed(program, {**WITH_MEMORY, **torchrun_env(1, 4)}, before).stdout == "default\n"


def test_policy_that_the_user_names_replaces_another_with_a_warning(followed):
    env, before = {**torchrun_env(1, 4), "NEMO_NUMA_MEMORY": "bind"}, [require_program("numactl"), "--interleave=0"]
    result = followed("print(memory_policy())", env, before)
    assert result.stdout == "bind:0\n" and "two-binders" in warning_codes(result.stderr)


@pytest.mark.parametrize("binder", ["taskset -c 0", "numactl --all --physcpubind=0"])
def test_script_that_puts_its_rank_on_the_wrong_node(on_two_nodes, bound, binder):
    command = bound("sh", "-c", f"{binder} python train.py", python=False)
    result = on_two_nodes(command, torchrun_env(3, 4), "print(cpus()); use(3); print(cpus())")
    assert (result.stdout, warning_codes(result.stderr)) == ("[1]\n[1]\n", ["two-binders"])


def test_script_that_binds_a_compiled_rank_is_told(on_two_nodes, bound):
    result = on_two_nodes(bound("sh", "-c", "taskset -c 0 true", python=False), torchrun_env(3, 4))
    assert warning_codes(result.stderr) == ["two-binders"]


@pytest.mark.parametrize("mask", [{0}, {0, 1}], ids=["the wrong node", "the whole host"])
def test_program_that_leaves_its_node_is_bound_again_before_it_is_confirmed(followed, mask):
    program = f"os.sched_setaffinity(0, {mask}); other = idle_thread(); use(3); print(cpus(), cpus(other))"
    result = followed(program, torchrun_env(3, 4))
    assert (result.stdout, warning_codes(result.stderr)) == ("[1] [1]\n", ["two-binders"])
    assert "confirmed:" in result.stderr.splitlines()[-1]


def test_mask_that_a_library_restores_after_a_move_is_bound_again_at_the_next_call(followed):
    assert (
        followed("saved = cpus(); select(3); os.sched_setaffinity(0, saved); use(3); print(cpus())").stdout == "[1]\n"
    )


@pytest.fixture
def on_one_node(execute, tmp_path):
    add_driver_program(tmp_path)
    enter = sandbox(tmp_path, nodes=1)

    def run(command, program, env):
        (tmp_path / "train.py").write_text(f"from driver_program import *\n{program}")
        return execute([*enter, *command], {"FAKE_GPUS": fake_gpus(GPUS[:2]), "NEMO_NUMA_CPUS": "exclusive", **env})

    return run


def test_program_that_widens_its_mask_within_its_node_keeps_it_and_the_log_says_so(on_one_node):
    program = "os.sched_setaffinity(0, {0, 1}); use(1); print(cpus())"
    result = on_one_node([*RUN, "--", "train.py"], program, torchrun_env(1, 2))
    assert (result.stdout, bound_lines(result.stderr, "cpus")) == ("[0, 1]\n", [("1",), ("0-1",)])
    assert "two-binders" in warning_codes(result.stderr) and "confirmed:" not in result.stderr


def test_cores_that_torchrun_has_divided_are_not_divided_again(on_one_node, tmp_path):
    """`torchrun --numa-binding` starts each worker through numactl. Dividing its one core would stop rank 1."""
    (tmp_path / "torchrun").write_text('taskset -c 1 "$@"; exit $?')
    result = on_one_node(["sh", "torchrun", *RUN, "--", "train.py"], "print(cpus())", torchrun_env(1, 2))
    assert result.stdout == "[1]\n", result.stderr


@pytest.mark.parametrize(("env", "value"), [({}, "0"), ({"TLLM_NUMA_AWARE_WORKER_AFFINITY": "1"}, "1")])
def test_tensorrt_llm_is_told_to_keep_the_mask_unless_the_user_has_said_otherwise(followed, env, value):
    program = "use(3); print(os.environ['TLLM_NUMA_AWARE_WORKER_AFFINITY'])"
    result = followed(program, env)
    assert (result.stdout, warning_codes(result.stderr)) == (f"{value}\n", ["two-binders"] * len(env))
