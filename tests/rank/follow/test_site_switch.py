"""NEMO_NUMA_SITE=1, with the package installed and no wrapper. tests/real_programs runs real frameworks under it."""

import sys

import pytest

from tests.launchers.host import GPUS
from tests.support.paths import require_program
from tests.support.standins import rank_lines, torchrun_env, warning_codes

ON = {"NEMO_NUMA_SITE": 1}
VIEW = """
environment = {name: value for name, value in os.environ.items() if name != "NEMO_NUMA_SITE"}
others = [name for name in sorted(sys.modules) if not name.startswith("nemo_numa")]
print(cpus(), len(threads()), os.listdir("/proc/self/fd"), sys.path, others, environment)
"""
USES_GPU_3 = "use(3); print(cpus(), 'NEMO_NUMA_BOUND' in os.environ)"


@pytest.fixture
def under_site(on_two_nodes):
    """Run train.py under the switch. Returns the result, and a function that runs it without the switch."""

    def run(program, env=None, before=()):
        command, env = [*before, sys.executable, "train.py"], {"PYTHONPATH": None, **(env or {})}
        switched_on = on_two_nodes(command, {**ON, **env}, program)
        assert switched_on.returncode == 0, switched_on.stderr
        return switched_on, lambda: on_two_nodes(command, env)

    return run


@pytest.mark.parametrize("env", [{}, torchrun_env(3, 4)], ids=["a tool", "a numbered CPU job"])
def test_process_without_a_gpu_cannot_tell(under_site, env):
    result, run_plain = under_site(VIEW, env)
    assert (result.stdout, result.stderr) == (run_plain().stdout, "")


@pytest.mark.parametrize("env", [{"CUDA_VISIBLE_DEVICES": ""}, {"LD_LIBRARY_PATH": None}])
def test_runtime_that_can_reach_no_gpu_changes_nothing(under_site, env):
    result, _ = under_site("import_silent_runtime(); print(cpus())", {**torchrun_env(3, 4), **env})
    assert (result.stdout, result.stderr) == ("[0, 1]\n", "")


def test_looking_for_a_runtime_changes_nothing(under_site):
    program = "import importlib.util; importlib.util.find_spec('cupy'); print(cpus())"
    assert under_site(program, torchrun_env(3, 4))[0].stdout == "[0, 1]\n"


def test_process_is_bound_once_it_uses_a_gpu(under_site):
    result, _ = under_site("print(cpus()); use(3); print(cpus())", torchrun_env(0, 4))
    [line] = rank_lines(result.stderr)
    assert (result.stdout, line["rank"], line["gpu_from"]) == ("[0, 1]\n[1]\n", "0", "used")


@pytest.mark.parametrize(
    ("before", "first", "cpus"),
    [([], "os.sched_setaffinity(0, {0})", [0]), (["taskset", "-c", "0"], "", [0]), (["taskset", "-c", "1"], "", [1])],
    ids=["in the program", "far from its GPU", "beside its GPU"],
)
def test_job_that_pins_itself_cannot_tell(under_site, before, first, cpus):
    result, _ = under_site(f"{first}\n{USES_GPU_3}", before=before)
    assert (result.stdout, result.stderr) == (f"{cpus} False\n", "")


@pytest.mark.parametrize(
    "env",
    [
        {"NEMO_KUBEFLOW_NUMA_BINDING": 0},
        {"NEMO_NUMA_SITE": 0},
        {"NEMO_NUMA_FOLLOWING": 0},
        {"NEMO_NUMA_SITE": None, "NEMO_NUMA_FOLLOWING": 0, **torchrun_env(3, 4)},
        {"NEMO_NUMA_SITE": None, "NEMO_NUMA_FOLLOWING": "Off"},
    ],
)
def test_job_can_opt_out_and_a_zero_switches_nothing_on(under_site, env):
    result, _ = under_site("use(3); print(cpus())", env)
    assert (result.stdout, result.stderr) == ("[0, 1]\n", "")


def test_failure_only_warns_unless_the_job_says_otherwise(on_two_nodes):
    env = {**ON, "NEMO_NUMA_NODES": f"{GPUS[3]}=9"}
    result = on_two_nodes([sys.executable, "train.py"], env, "use(3)")
    assert (result.returncode, rank_lines(result.stderr)[0]["status"]) == (0, "unbound")
    assert on_two_nodes([sys.executable, "train.py"], {**env, "NEMO_NUMA_ON_ERROR": "fail"}).returncode == 78


def test_wrapper_outranks_the_site_and_binds_once(on_two_nodes, bound):
    env = {**ON, **torchrun_env(3, 4)}
    program = "print(cpus()); use(3)"
    result = on_two_nodes(bound("train.py"), env, program)
    assert (result.stdout, len(rank_lines(result.stderr)), warning_codes(result.stderr)) == ("[1]\n", 1, [])
    assert on_two_nodes(bound("train.py"), {**env, "NEMO_NUMA_NODES": "9,9,9,9"}).returncode == 78


def test_wrappers_follow_off_reaches_its_descendants(on_two_nodes):
    command = [sys.executable, "-m", "nemo_numa.run", "--follow=off", "--", "sh", "-c", "python train.py"]
    assert on_two_nodes(command, {**ON, **torchrun_env(0, 4)}, "use(3); print(cpus())").stdout == "[0]\n"


def test_job_that_sets_its_own_memory_policy_cannot_tell(under_site):
    result, _ = under_site("select(3); print(cpus())", before=[require_program("numactl"), "--interleave=0"])
    assert (result.stdout, result.stderr) == ("[0, 1]\n", "")
