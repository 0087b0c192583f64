"""When a running process moves, and what it says."""

import sys

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.rank.follow.conftest import SITE, WITH_MEMORY, add_driver_program, bound_lines
from tests.support.standins import LONE_TASK, fake_gpus, mpi_rank, torchrun_env, warning_codes


@pytest.mark.parametrize(
    ("env", "selections", "masks", "warnings"),
    [
        pytest.param({}, [3], [[1]], [], id="a first selection"),
        pytest.param({}, [2, 3, 2, 3, 2, 3], [[1]] * 6, [], id="within one node"),
        pytest.param({}, [1, 3], [[0], [1]], ["gpu-changed"], id="a change of node"),
        pytest.param({}, [0, 3], [[0, 1], [1]], [], id="GPU 0 first"),
        pytest.param({}, [3, 0], [[1], [0, 1]], ["gpu-guessed"], id="GPU 0 last"),
        pytest.param(torchrun_env(0, 1), [0], [[0, 1]], [], id="a host's only rank"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "0,1"}, [0], [[0]], [], id="GPU 0 of one node"),
        pytest.param(torchrun_env(3, 4), [3], [[1]], [], id="a right guess"),
        pytest.param(torchrun_env(0, 4), [3], [[1]], ["gpu-changed"], id="a wrong guess"),
        pytest.param(
            {},
            [1, 3, 1, 3, 1, 3, 0, 2],
            [[0], [1], [0], [1], *[[0, 1]] * 4],
            [*["gpu-changed"] * 3, "several-gpus"],
            id="a process that keeps changing",
        ),
        pytest.param(
            {"NEMO_NUMA_GPUS_PER_RANK": 2, "CUDA_VISIBLE_DEVICES": "0,1,3"}, [2], [[1]], [], id="an incomplete group"
        ),
        pytest.param({**torchrun_env(0, 4), "NEMO_NUMA_NODES": "0,0,0,0"}, [3], [[0]], [], id="the user's nodes"),
        pytest.param({**torchrun_env(0, 4), "NEMO_NUMA_CPUS": "none"}, [3], [[0, 1]], ["gpu-changed"], id="cpus=none"),
    ],
)
def test_cpus_after_each_selection(followed, env, selections, masks, warnings):
    result = followed(f"print([select(gpu) or cpus() for gpu in {selections}])", env)
    assert (result.stdout, warning_codes(result.stderr)) == (f"{masks}\n", warnings)


@pytest.mark.parametrize(
    ("env", "program", "lines"),
    [
        pytest.param({}, "select(3)", [("unknown", "3", "1", "selected")], id="no launcher"),
        pytest.param({}, "select(2); select(3)", [("unknown", "2", "1", "selected")], id="one line for one node"),
        pytest.param(LONE_TASK, "select(3)", [("unknown", "3", "1", "selected")], id="a host's only task"),
        pytest.param(
            torchrun_env(0, 4, first_rank=8),
            "select(1)",
            [("8", "0", "0", "environment"), ("8", "0", "0", "selected")],
            id="a wrong guess on the right node",
        ),
        pytest.param(
            {"NEMO_NUMA_GPUS_PER_RANK": 2}, "select(3)", [("unknown", "1", "1", "selected")], id="two GPUs a rank"
        ),
        pytest.param(
            {**torchrun_env(1, 2), "NEMO_NUMA_NODES": "1,0"}, "select(3)", [("1", "1", "0", "stated")], id="stated"
        ),
        pytest.param(
            torchrun_env(0, 4),
            "in_child(lambda: select(3)); in_child(lambda: select(0))",
            [("0", "0", "0", "environment"), ("unknown", "3", "1", "selected")],
            id="a rank's workers",
        ),
        pytest.param(
            {},
            "select(3); os.environ.update(RANK='5', LOCAL_RANK='2'); in_child(lambda: select(3))",
            [("unknown", "3", "1", "selected"), ("5", "2", "1", "selected")],
            id="a child with numbers of its own",
        ),
    ],
)
def test_log_lines(followed, env, program, lines):
    assert bound_lines(followed(program, env).stderr, "rank", "local_rank", "numa", "gpu_from") == lines


def test_selection_confirms_a_guess_in_the_record_and_logs_nothing(followed):
    program = "print(record()['gpu_from']); select(3); print(record()['gpu_from'], record()['pid'] == str(os.getpid()))"
    result = followed(program, torchrun_env(3, 4))
    assert (result.stdout, len(result.stderr.splitlines())) == ("environment\nselected True\n", 1)


def test_each_live_threads_selection_counts(followed):
    result = followed("other = idle_thread(lambda: select(1)); select(3); print(cpus(), cpus(other))")
    assert (result.stdout, warning_codes(result.stderr)) == ("[0, 1] [0, 1]\n", ["gpus-span-nodes"])
    assert bound_lines(result.stderr, "gpus", "numa_nodes")[-1] == (f"{GPUS[1]},{GPUS[3]}", "0-1")


def test_selection_of_a_thread_that_has_ended_no_longer_counts(followed):
    assert followed("in_thread(lambda: select(1)); print(cpus()); select(3); print(cpus())").stdout == "[0]\n[1]\n"


def test_selecting_thread_gets_the_record_at_once(followed):
    assert followed("in_thread(lambda: select(3) or print(cpus(), record()['nodes']))").stdout == "[1] 1\n"


def test_threads_move_along_unless_the_program_has_pinned_them(followed):
    program = """
free, pinned = idle_thread(), idle_thread(lambda: os.sched_setaffinity(0, {0}))
for gpu in (1, 3):
    select(gpu)
    print(cpus(free), cpus(pinned))
"""
    assert followed(program).stdout == "[0] [0]\n[1] [0]\n"


def test_pinned_thread_that_selects_moves_only_the_other_threads(followed):
    program = "pinned = idle_thread(lambda: os.sched_setaffinity(0, {0}) or select(3)); print(cpus(), cpus(pinned))"
    assert followed(program).stdout == "[1] [0]\n"


def test_bind_moves_pinned_threads_too(followed):
    program = """
import nemo_numa
pinned = idle_thread(lambda: os.sched_setaffinity(0, {0}))
nemo_numa.bind(3)
print(cpus(), cpus(pinned))
"""
    assert followed(program).stdout == "[1] [1]\n"


def test_bind_again_brings_the_calling_thread_back(followed):
    program = "import nemo_numa; nemo_numa.bind(); os.sched_setaffinity(0, {0}); nemo_numa.bind(); print(cpus())"
    result = followed(program, mpi_rank(3, 4))
    assert (result.stdout, bound_lines(result.stderr, "cpus")) == ("[1]\n", [("1",)])
    assert warning_codes(result.stderr) == ["binding-restored"]


def test_moves_that_the_program_asks_for_are_not_limited(followed):
    result = followed("import nemo_numa; print([nemo_numa.bind(gpu).cpus for gpu in [0, 3] * 4])")
    assert (result.stdout, set(warning_codes(result.stderr))) == (f"{['0', '1'] * 4}\n", {"gpu-changed"})


def test_program_may_switch_binding_off_before_it_turns_to_a_gpu(followed):
    result = followed("os.environ['NEMO_KUBEFLOW_NUMA_BINDING'] = '0'; select(3); print(cpus())")
    assert (result.stdout, bound_lines(result.stderr)) == ("[0, 1]\n", [])


def test_first_binding_that_fails_in_a_selection_ends_the_program_there(on_two_nodes, bound):
    result = on_two_nodes(bound("train.py"), {"NEMO_NUMA_NODES": f"{GPUS[3]}=9"}, "select(3); print('went on')")
    assert (result.returncode, result.stdout, result.stderr.count("code=bad-node")) == (78, "", 1)


def test_with_on_error_warn_it_goes_on_and_may_still_bind_elsewhere(followed):
    env = {"NEMO_NUMA_NODES": f"{GPUS[3]}=9", "NEMO_NUMA_ON_ERROR": "warn"}
    result = followed("print([select(gpu) or cpus() for gpu in (3, 2)])", env)
    assert (result.stdout, warning_codes(result.stderr)) == ("[[0, 1], [1]]\n", ["bad-node"])
    assert bound_lines(result.stderr, "status") == [("unbound",), ("bound",)]


def test_cpus_none_leaves_the_mask_to_the_program_and_still_sets_the_memory_policy(followed):
    program = "os.sched_setaffinity(0, {1}); use(1); print(cpus(), memory_policy())"
    assert followed(program, {"NEMO_NUMA_CPUS": "none", "NEMO_NUMA_MEMORY": "bind"}).stdout == "[1] bind:0\n"


def test_rank_that_is_confined_by_its_launchers_mask_may_move_out_of_it(followed):
    assert followed("select(3); print(cpus())", before=["taskset", "-c", "0"]).stdout == "[1]\n"


def test_under_the_sites_switch_a_process_may_move_again(on_two_nodes):
    result = on_two_nodes([sys.executable, "train.py"], SITE, "print([select(gpu) or cpus() for gpu in (1, 3)])")
    assert result.stdout == "[[0], [1]]\n", result.stderr


def test_failure_of_a_move_is_told_once(followed):
    env = {**torchrun_env(0, 4), "NEMO_NUMA_NODES": f"{GPUS[3]}=9"}
    result = followed("select(3); select(0); select(3); print(cpus())", env)
    assert (result.stdout, warning_codes(result.stderr)) == ("[0]\n", ["bad-node"])


def test_bind_that_fails_leaves_no_trace_on_following(followed):
    program = """
import nemo_numa
try:
    nemo_numa.bind(9)
except nemo_numa.NumaError as error:
    print(error.code, cpus())
select(1)
print(cpus(), record()["gpu_from"])
"""
    assert followed(program).stdout == "too-many-ranks [0, 1]\n[0] selected\n"


@pytest.mark.parametrize("move", ["select(1)", "import nemo_numa; nemo_numa.bind(1)", "in_child(lambda: select(1))"])
def test_second_binding_divides_the_original_mask_and_not_the_first_share(execute, tmp_path, move):
    add_driver_program(tmp_path)
    (tmp_path / "train.py").write_text(f"from driver_program import *; {move}")
    command = [*sandbox(tmp_path, nodes=1), sys.executable, "-m", "nemo_numa.run", "--", "train.py"]
    log = execute(
        command, {**torchrun_env(0, 2), "NEMO_NUMA_CPUS": "exclusive", "FAKE_GPUS": fake_gpus(GPUS[:2])}
    ).stderr
    assert bound_lines(log, "cpus") == [("0",), ("1",)]
    assert "mask-moved" not in warning_codes(log)


def test_bind_again_brings_the_memory_policy_back(followed):
    program = """
import nemo_numa
set_memory_policy(0)
print(memory_policy(), nemo_numa.bind().status, memory_policy())
"""
    result = followed(program, {**torchrun_env(0, 4), "NEMO_NUMA_MEMORY": "bind"})
    assert (result.stdout, warning_codes(result.stderr)[-1]) == ("default bound bind:0\n", "binding-restored")


def test_rank_that_sets_nothing_says_that_it_is_unbound(followed):
    result = followed("print(record())", {**torchrun_env(3, 4), "NEMO_NUMA_CPUS": "none"})
    assert (result.stdout, bound_lines(result.stderr, "status")) == ("{}\n", [("unbound",)])


def test_helper_that_its_parent_has_moved_can_still_take_a_gpu_of_its_own(followed):
    program = """
reader, writer = os.pipe()
small_torch()
if os.fork() == 0:
    os.read(reader, 1)
    print(cpus(), select(3) or cpus(), select(1) or cpus())
else:
    select(3)
    os.write(writer, b".")
    os.wait()
"""
    result = followed(program)
    assert (result.stdout, bound_lines(result.stderr, "numa")) == ("[1] [1] [0]\n", [("1",), ("0",)])


def test_thread_that_a_move_could_not_reach_gets_its_policy_when_it_names_the_gpu(followed):
    program = "in_thread(lambda: select(1)); print(cpus(), memory_policy()); use(1); print(memory_policy())"
    result = followed(program, WITH_MEMORY)
    assert (result.stdout, warning_codes(result.stderr)) == ("[0] default\nprefer (many):0\n", [])


def test_cudas_own_numbering_outranks_the_variables(followed):
    result = followed("use(0); print(cpus())", {**torchrun_env(0, 4), "FAKE_CUDA_ORDER": "3,2,1,0"})
    assert (result.stdout, bound_lines(result.stderr, "gpu_pci")[-1]) == ("[1]\n", (GPUS[3],))


@pytest.mark.parametrize("call", ["bind()", "follow()"])
@pytest.mark.parametrize("before", ["use(3)", "select(3)", "open_gpu(0); open_gpu(3)"])
def test_call_finds_the_gpu_that_is_already_in_use(on_two_nodes, before, call):
    program = f"{before}; import nemo_numa; nemo_numa.{call}; print(cpus())"
    assert on_two_nodes([sys.executable, "train.py"], torchrun_env(1, 2), program).stdout == "[1]\n"


def test_follow_reaches_a_torch_that_was_imported_before_and_the_programs_children(on_two_nodes):
    program = "small_torch(); import nemo_numa; nemo_numa.follow(); run_python('select(3); print(cpus())'); use(1)"
    assert on_two_nodes([sys.executable, "train.py"], program=f"{program}; print(cpus())").stdout == "[1]\n[0]\n"


@pytest.mark.parametrize(
    ("env", "cpus", "warnings"),
    [
        pytest.param({}, [0, 1], [], id="lone"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "2,3"}, [1], [], id="with a device list"),
        pytest.param(mpi_rank(3, 4), [1], [], id="a rank for each GPU"),
        pytest.param(mpi_rank(1, 2), [0, 1], ["gpu-guessed"], id="spare GPUs"),
        pytest.param({**mpi_rank(1, 2), "NEMO_NUMA_GPUS_PER_RANK": 2}, [1], [], id="two GPUs a rank"),
    ],
)
def test_runtime_that_cannot_tell_its_gpu(followed, env, cpus, warnings):
    result = followed("import_silent_runtime(); open_gpu(1); print(cpus())", env)
    assert (result.stdout, warning_codes(result.stderr)) == (f"{cpus}\n", warnings)


def test_rank_that_narrows_its_own_device_list_before_such_a_runtime_moves(followed):
    program = "os.environ['CUDA_VISIBLE_DEVICES'] = '2'; import_silent_runtime(); print(cpus())"
    assert followed(program, mpi_rank(1, 2)).stdout == "[1]\n"
