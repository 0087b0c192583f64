"""A followed job is never worse off than an unbound one. The kernel's masks decide; test_in_guest.py judges memory."""

import os
import sys

import pytest

from tests.launchers.host import GPUS
from tests.support.paths import ROOT, TOOLS, require_program
from tests.support.standins import mpi_rank, rank_lines, torchrun_env, warning_codes, write_preamble

NO_NODE_FOR_GPU_3 = {"NEMO_NUMA_NODES": f"{GPUS[3]}=9"}


def assignments(variables):
    return " ".join(f"{name}={value}" for name, value in variables.items())


def statuses(log):
    return [line["status"] for line in rank_lines(log)]


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"CUDA_VISIBLE_DEVICES": "", **torchrun_env(1, 2)}, id="hidden GPUs"),
        pytest.param({"FAKE_NVML": "fail", **torchrun_env(1, 2)}, id="no driver"),
        pytest.param(torchrun_env(7, 8), id="a rank past the last GPU"),
        pytest.param(torchrun_env(1, 8), id="more ranks than GPUs"),
        pytest.param({"LOCAL_RANK": -1}, id="no rank"),
        pytest.param({"LOCAL_RANK": "none"}, id="no number"),
    ],
)
def test_step_without_a_gpu_of_its_own_runs_unbound_and_silent(on_two_nodes, bound, variables):
    script = f"{assignments(variables)} python train.py"
    result = on_two_nodes(bound("sh", "-c", script, python=False), program="print(cpus())")
    assert (result.returncode, result.stdout) == (0, "[0, 1]\n"), result.stderr
    assert (statuses(result.stderr), warning_codes(result.stderr)) == (["following"], [])


def test_such_a_step_is_bound_once_it_uses_a_gpu(on_two_nodes, bound):
    command = bound("sh", "-c", f"{assignments(torchrun_env(5, 8))} python train.py", python=False)
    result = on_two_nodes(command, program="use(2); print(cpus())")
    line = rank_lines(result.stderr)[-1]
    assert (result.stdout, line["rank"], line["gpu_from"]) == ("[1]\n", "5", "used")


def test_process_is_bound_by_cudas_addresses_where_nvml_gives_no_answer(on_two_nodes, bound):
    command = bound("sh", "-c", f"FAKE_NVML=fail {assignments(torchrun_env(0, 4))} python train.py", python=False)
    result = on_two_nodes(command, program="use(2); print(cpus())")
    assert (result.stdout, warning_codes(result.stderr)) == ("[1]\n", [])


def test_child_that_is_forked_right_after_a_first_use_starts_bound(on_two_nodes, bound):
    program = "use(3)\nif not os.fork():\n    print(cpus(), 'NEMO_NUMA_BOUND' in os.environ)\nelse:\n    os.wait()"
    assert on_two_nodes(bound("train.py"), program=program).stdout == "[1] True\n"


def test_confirmed_guess_is_logged_once_and_is_no_second_rank_line(on_two_nodes, bound):
    result = on_two_nodes(bound("train.py"), torchrun_env(3, 4), "use(3); print(cpus())")
    placed, confirmed = result.stderr.splitlines()
    assert result.stdout == "[1]\n" and placed.endswith("status=bound gpu_from=environment")
    who = "host=node1 rank=3 local_rank=3"
    assert confirmed == f"[nemo_numa] confirmed: {who} gpu_pci={GPUS[3]} gpu_from=used memory=none"


def test_first_binding_that_fails_lets_the_program_clean_up(on_two_nodes, bound, tmp_path):
    program = """
import atexit
atexit.register(print, "atexit")
try:
    use(3)
    print("went on")
finally:
    print("finally")
"""
    result = on_two_nodes(bound("train.py"), {**NO_NODE_FOR_GPU_3, "TORCHELASTIC_ERROR_FILE": "error.json"}, program)
    assert (result.returncode, result.stdout) == (78, "finally\natexit\n"), result.stderr
    assert "Traceback" not in result.stderr and "code=bad-node" in (tmp_path / "error.json").read_text()


@pytest.mark.parametrize(
    "place",
    [
        pytest.param("in_thread(lambda: use(3))", id="a thread that is joined"),
        pytest.param("threading.Timer(0.2, use, [3]).start(); sys.exit()", id="after the main thread has returned"),
        pytest.param("type('Finalized', (), {'__del__': lambda self: use(3)})()", id="a finalizer"),
        pytest.param("import atexit; atexit.register(use, 3); sys.exit()", id="an exit function"),
        pytest.param("try:\n    use(3)\nexcept:\n    pass", id="a bare except"),
        pytest.param(
            "from concurrent.futures import ThreadPoolExecutor; ThreadPoolExecutor().submit(use, 3).exception()",
            id="a future",
        ),
    ],
)
def test_invalid_mapping_stops_the_process_where_an_exit_would_be_swallowed(on_two_nodes, bound, place):
    program = f"small_torch(); print('before')\n{place}\nprint('trained unbound')"
    result = on_two_nodes(bound("train.py"), NO_NODE_FOR_GPU_3, program)
    assert (result.returncode, result.stdout, result.stderr.count("code=bad-node")) == (78, "before\n", 1)


@pytest.mark.parametrize(
    ("env", "uses", "cpus"),
    [
        pytest.param(torchrun_env(0, 4), "use(3)", [0], id="a bound rank"),
        pytest.param({}, "use(0); use(3)", [0, 1], id="a process with several GPUs"),
    ],
)
def test_other_failures_only_warn(on_two_nodes, bound, env, uses, cpus):
    result = on_two_nodes(bound("train.py"), {**NO_NODE_FOR_GPU_3, **env}, f"{uses}; print(cpus())")
    assert (result.returncode, result.stdout, warning_codes(result.stderr)) == (0, f"{cpus}\n", ["bad-node"])


TRACES = """
import signal
def traces():
    with open("/proc/self/status") as status, open(f"/proc/self/task/{os.getpid()}/children") as children:
        signals = [line for line in status if line.startswith(("SigCgt", "SigBlk", "SigIgn", "SigPnd"))]
        return len(threads()), signals, children.read(), os.listdir("/proc/self/fd"), "numa" in sys.modules
"""


@pytest.mark.parametrize("env", [{}, torchrun_env(0, 4)], ids=["late", "moved"])
def test_binding_leaves_no_thread_handler_child_or_descriptor(on_two_nodes, bound, env):
    program = f"{TRACES}\nuse(3); print(traces()); in_child(lambda: print(traces()))"
    plain, wrapped = (on_two_nodes(each, env, program) for each in ([sys.executable, "train.py"], bound("train.py")))
    assert wrapped.stdout == plain.stdout != "" and "numa=1" in wrapped.stderr


@pytest.mark.parametrize("waits", ["signal.pause()", "ctypes.CDLL(None).sleep(600)"])
def test_forked_helper_sleeps_on_while_its_parent_binds(followed, waits):
    program = f"""
import signal
small_torch()
if (helper := os.fork()) == 0:
    {waits}
    os._exit(0)
def status(): return dict(line.split(":", 1) for line in open(f"/proc/{{helper}}/status"))
wait_until(lambda: "sleeping" in status()["State"] and "futex" not in open(f"/proc/{{helper}}/wchan").read())
sleeps = status()["voluntary_ctxt_switches"]
use(3)
print(cpus(helper), status()["voluntary_ctxt_switches"] == sleeps, status()["State"].split()[0])
os.kill(helper, signal.SIGKILL)
"""
    assert followed(program).stdout == "[1] True S\n"


# A signal arrives at each audited step of the call in turn, such as a file's opening or a child's start.
PREEMPTED = """
import itertools, signal
class Preempted(Exception): ...
def handler(number, frame):
    del frame
    raise {exception}("preempted")
signal.signal(signal.SIGTERM, handler)
small_torch().cuda._initialized = True
ctypes.CDLL("libcuda.so.1").cuInit(0)

def is_interrupted_at(step):
    steps, imports = itertools.count(), []
    def audit(event, details):
        if event == "import":
            imports.append(details[0])
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)
    sys.addaudithook(audit)
    try:
        select(3)
    except {exception}:
        steps = itertools.count(step + 1)
        select(3)
        return 0 if cpus() == [1] else 3
    return 2 if next(steps) > step else 1  # The exception was lost, or the call has fewer steps.

for step in itertools.count(0, 5):
    if (child := os.fork()) == 0:
        os._exit(is_interrupted_at(step))
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        print(code, step > 50 or step)
        break
"""


@pytest.mark.parametrize("exception", ["Preempted", "TimeoutError"])
def test_exception_from_a_signal_handler_reaches_the_program_through_our_code(followed, exception):
    result = followed(PREEMPTED.format(exception=exception))
    assert (result.stdout, warning_codes(result.stderr)) == ("1 True\n", [])


def test_naming_a_gpu_imports_nothing(on_two_nodes, bound):
    """Python's import machinery loses an exception that arrives at the wrong moment, and takes locks."""
    program = "small_torch(); before = set(sys.modules); use(3); print(cpus(), sorted(sys.modules.keys() - before))"
    assert on_two_nodes(bound("train.py"), program=program).stdout == "[1] []\n"


def test_file_that_took_the_place_of_a_closed_stderr_is_untouched(on_two_nodes, bound, tmp_path):
    program = "small_torch(); os.close(2); results = open('results', 'w'); use(3); print(results.fileno(), cpus())"
    assert on_two_nodes(bound("train.py"), program=program).stdout == "2 [1]\n"
    assert (tmp_path / "results").read_text() == ""


def test_stderr_that_the_program_has_redirected_gets_our_line(followed):
    assert followed("logged = capture_log(); use(3); print(logged().count('status=bound'))").stdout == "1\n"


def test_runtimes_spec_keeps_no_trace_of_us(followed):
    program = "import pickle; spec = small_torch().__spec__; print(pickle.loads(pickle.dumps(spec)) == spec)"
    assert followed(f"{program}; use(3); print(cpus())").stdout == "True\n[1]\n"


@pytest.mark.parametrize("flags", [[], ["-u"]], ids=["in this process", "by exec"])
def test_deleted_working_folder(on_two_nodes, bound, tmp_path, flags):
    in_deleted_folder = ["bash", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "bash"]
    command = [*in_deleted_folder, *bound(*flags, tmp_path / "train.py")]
    result = on_two_nodes(command, torchrun_env(0, 4), "print(cpus()); use(3); print(cpus())")
    assert (result.returncode, result.stdout) == (0, "[0]\n[1]\n"), result.stderr


@pytest.mark.parametrize(("on_error", "code", "output"), [("warn", 0, "ran\n"), ("fail", 78, "")])
def test_driver_that_crashes_does_not_take_the_rank_along(on_two_nodes, bound, on_error, code, output):
    env = {**torchrun_env(3, 4), "FAKE_NVML": "crash", "NEMO_NUMA_ON_ERROR": on_error}
    result = on_two_nodes(bound("train.py"), env, "print('ran')")
    assert (result.returncode, result.stdout) == (code, output) and "code=no-driver" in result.stderr


def test_fault_of_ours_in_a_running_program_is_a_warning(followed):
    program = """
from unittest import mock
small_torch()
with mock.patch("ctypes.c_int", None):
    select(3)
use(3)
print(cpus())
"""
    result = followed(program)
    assert (result.stdout, warning_codes(result.stderr)) == ("[1]\n", ["internal"])


def test_torch_without_a_function_that_we_hook_warns_once_and_is_still_followed(followed, tmp_path):
    program = "import nemo_numa; del small_torch().nn.Module.to_empty; nemo_numa.follow(); nemo_numa.follow(); use(3)"
    result = followed(f"{program}; print(cpus())")
    assert (result.stdout, warning_codes(result.stderr)) == ("[1]\n", ["hook-missing"])


@pytest.mark.parametrize(("follow", "cpus"), [("on", [0, 1]), ("off", [1])])
def test_follow_guesses_for_a_lone_process_only_where_following_is_off(on_two_nodes, follow, cpus):
    program, env = "import nemo_numa; nemo_numa.follow(); print(cpus())", {"NEMO_NUMA_FOLLOW": follow}
    result = on_two_nodes([sys.executable, "train.py"], {**env, "CUDA_VISIBLE_DEVICES": "3"}, program)
    assert result.stdout == f"{cpus}\n", result.stderr


def test_main_thread_that_the_program_pinned_stays_and_the_log_says_so(on_two_nodes, bound):
    program = "os.sched_setaffinity(0, {0}); use(3); print(cpus())"
    result = on_two_nodes(bound("train.py"), program=program)
    line = rank_lines(result.stderr)[-1]
    assert (result.stdout, line["cpus"], line["status"]) == ("[0]\n", "0", "partial")
    assert warning_codes(result.stderr) == ["self-pinned"]


def test_helpers_go_along_unless_they_have_a_place_of_their_own(on_two_nodes, bound):
    program = """
import subprocess
def start(*before, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = subprocess.Popen([*before, "sh", "-c", "echo; exec cat"], env={**os.environ, **variables}, **pipes)
    child.stdout.readline()
    return child
children = [start(), start("taskset", "-c", "0"), start(LOCAL_RANK="1"), start(CUDA_VISIBLE_DEVICES="0")]
use(3)
print([sorted(os.sched_getaffinity(child.pid)) for child in children])
"""
    assert on_two_nodes(bound("train.py"), program=program).stdout == "[[1], [0], [0, 1], [0, 1]]\n"


def test_bind_in_a_wrapped_program_uses_the_wrappers_one_binding(on_two_nodes, bound):
    program = """
import nemo_numa
try:
    nemo_numa.bind(options=nemo_numa.Options(cpus="all"))
except nemo_numa.NumaError as error:
    print(error.code, nemo_numa.bind(3).cpus)
use(0)
print(cpus())
"""
    result = on_two_nodes(bound("train.py"), torchrun_env(0, 4), program)
    assert result.stdout == "bad-option 1\n[1]\n", result.stderr


def test_stated_gpu_is_kept_with_a_warning_when_the_work_is_elsewhere(on_two_nodes):
    program = """
import nemo_numa
nemo_numa.bind(0)
use(3)
print(cpus())
"""
    result = on_two_nodes([sys.executable, "train.py"], program=program)
    assert (result.stdout, warning_codes(result.stderr)) == ("[0]\n", ["gpu-mismatch"])


def test_child_with_another_device_list_decides_afresh(on_two_nodes, bound):
    program = """
import subprocess
for devices in ("3", ""):
    child = "from driver_program import *; print(cpus())"
    subprocess.run([sys.executable, "-c", child], env={**os.environ, "CUDA_VISIBLE_DEVICES": devices})
"""
    result = on_two_nodes(bound("train.py"), torchrun_env(0, 4), program)
    assert result.stdout == "[1]\n[0]\n", result.stderr
    assert [line["rank"] for line in rank_lines(result.stderr)] == ["0", "unknown"]


def test_rank_that_execs_itself_is_still_followed(on_two_nodes, bound):
    program = """
if not sys.argv[1:]:
    os.execv(sys.executable, [sys.executable, "train.py", "again"])
use(3)
print(cpus())
"""
    result = on_two_nodes(bound("train.py"), torchrun_env(0, 4), program)
    assert (result.stdout, [line["rank"] for line in rank_lines(result.stderr)]) == ("[1]\n", ["0", "0"])


REVERSING_SCRIPT = '#!/bin/sh\nexport CUDA_VISIBLE_DEVICES=$((3 - OMPI_COMM_WORLD_LOCAL_RANK))\nexec "$@"\n'


@pytest.mark.parametrize(
    ("program", "output", "warnings"),
    [(["python", "train.py"], "[1]\n", []), (["true"], "", ["gpu-guessed"])],
    ids=["python", "compiled"],
)
def test_script_that_sets_the_device_list(on_two_nodes, bound, tmp_path, program, output, warnings):
    (tmp_path / "select.sh").write_text(REVERSING_SCRIPT)
    (tmp_path / "select.sh").chmod(0o755)
    result = on_two_nodes(bound("./select.sh", *program, python=False), mpi_rank(0, 4), "print(cpus())")
    assert (result.stdout, warning_codes(result.stderr)) == (output, warnings)
    assert ("put the script first" in result.stderr) == bool(warnings)

    script_first = on_two_nodes(["./select.sh", *bound(*program, python=False)], mpi_rank(0, 4))
    assert ([line["cpus"] for line in rank_lines(script_first.stderr)], warning_codes(script_first.stderr)) == (
        ["1"],
        [],
    )


@pytest.mark.parametrize(
    ("env", "is_doubtful"),
    [
        (mpi_rank(1, 2), True),
        (mpi_rank(1, 4), False),
        ({**mpi_rank(1, 2), "NEMO_NUMA_GPUS_PER_RANK": 2}, False),
        ({**mpi_rank(0, 1), "CUDA_VISIBLE_DEVICES": "2,3"}, False),
    ],
)
def test_compiled_rank_with_spare_gpus_on_several_nodes_is_warned(on_two_nodes, bound, env, is_doubtful):
    log = on_two_nodes(bound("true", python=False), env).stderr
    assert (statuses(log), warning_codes(log)) == (["bound"], ["gpu-guessed"] * is_doubtful)
    assert (rank_lines(log)[0]["cpus"] == "0-1") == is_doubtful
    assert ("gpus_per_rank" in log) == is_doubtful


@pytest.mark.parametrize(
    ("first_line", "warnings"), [("#!/usr/bin/env python", []), ("#!/bin/sh\n# python", ["gpu-guessed"])]
)
def test_shebang_shows_a_python_program_and_a_comment_does_not(on_two_nodes, bound, tmp_path, first_line, warnings):
    (tmp_path / "trainer").write_text(first_line + "\n")
    (tmp_path / "trainer").chmod(0o755)
    result = on_two_nodes(bound("./trainer", python=False), mpi_rank(1, 2))
    assert (result.returncode, warning_codes(result.stderr)) == (0, warnings)


def carried_rank(tmp_path, before="", python="python", arguments=""):
    script = f"{before} {assignments(torchrun_env(3, 4))} {python} train.py {arguments}"
    return [sys.executable, write_preamble(tmp_path / "preamble.sh", ["sh", "-c", script], python=False)]


def test_argument_that_looks_like_our_module_hides_no_rank(on_two_nodes, tmp_path):
    command = carried_rank(tmp_path, arguments="nemo_numa.yaml")
    assert on_two_nodes(command, program="print(cpus())").stdout == "[1]\n"


@pytest.mark.parametrize("in_venv", [True, False])
def test_script_that_puts_its_own_sitecustomize_first(on_two_nodes, standins, tmp_path, in_venv):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('its own')")
    python = standins.bare_python if in_venv else os.path.realpath(sys.executable)
    env = {"PATH": f"{standins.smi}:{os.defpath}"}  # The base interpreter may lack pynvml.
    result = on_two_nodes(carried_rank(tmp_path, "PYTHONPATH=own:$PYTHONPATH", python), env, "print(cpus())")
    assert result.stdout == f"its own\n{[0, 1] if in_venv else [1]}\n"
    assert warning_codes(result.stderr) == ["hook-lost"]


@pytest.mark.slow
def test_rank_on_an_old_python_warns_once(on_two_nodes, tmp_path):
    old = require_program("python3.9", TOOLS / "python3.9/bin")
    program = "import subprocess; subprocess.run([sys.executable, '-c', 'print(1)'])"
    result = on_two_nodes(carried_rank(tmp_path, python=old), {"PYTHONPATH": ROOT}, program)
    assert (result.returncode, result.stdout, warning_codes(result.stderr)) == (0, "1\n", ["no-python"])


def test_record_from_another_host_is_not_taken_for_a_binding(on_two_nodes, bound):
    """srun and ssh carry a batch script's environment to other hosts."""
    record = on_two_nodes(bound("printenv", "NEMO_NUMA_BOUND", python=False), torchrun_env(3, 4)).stdout.strip()
    env = {**torchrun_env(3, 4), "NEMO_NUMA_BOUND": record.replace("host=node1", "host=node2")}
    result = on_two_nodes(bound("train.py"), env, "print(cpus())")
    assert (result.stdout, statuses(result.stderr), warning_codes(result.stderr)) == ("[1]\n", ["bound"], [])


def test_child_that_has_bound_itself_stays_when_its_parent_moves(on_two_nodes, bound):
    program = """
import multiprocessing
def work(parent):
    use(0)
    parent.send("bound")
    parent.recv()
    parent.send(cpus())
ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=work, args=[theirs]).start()
ours.recv()
use(1)
use(3)
ours.send("moved")
print(cpus(), ours.recv())
"""
    assert on_two_nodes(bound("train.py"), program=program).stdout == "[0, 1] [0]\n"


def test_thread_names_its_gpu_while_another_forks_workers_that_stay(on_two_nodes):
    """A worker that is forked while we start a child holds that child's pipes, so their end must not be waited for."""
    program = """
import faulthandler
faulthandler.dump_traceback_later(100, exit=True)
small_torch()
real_pipe, (stay, leave) = os.pipe, os.pipe()
def pipe_and_fork():
    ends = real_pipe()
    if os.fork() == 0:
        os.close(leave)
        os.read(stay, 1)
        os._exit(0)
    return ends
os.pipe = pipe_and_fork
in_thread(lambda: select(3))
print(cpus())
"""
    result = on_two_nodes([sys.executable, "train.py"], {"NEMO_NUMA_SITE": 1}, program)
    assert (result.returncode, result.stdout) == (0, "[1]\n"), result.stderr


def test_child_that_works_on_gpu_0_does_not_follow_its_parent_to_another_node(followed):
    program = """
code = "from driver_program import *; use(0); print(flush=True); input()"
child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
child.stdout.readline()
use(3)
print(cpus(), cpus(child.pid))
child.communicate(b"\\n")
"""
    assert followed(program).stdout == "[1] [0, 1]\n"


def test_import_hook_that_asks_all_other_finders(followed):
    program = """
class Finder:
    def find_spec(self, *arguments):
        specs = (finder.find_spec(*arguments) for finder in sys.meta_path if finder is not self)
        return next(filter(None, specs), None)
sys.meta_path.insert(1, Finder())
use(3)
print(cpus())
"""
    assert followed(program).stdout == "[1]\n"


def test_turning_between_the_same_gpus_soon_reads_nothing(followed):
    program = """
for gpu in (2, 3) * 3:
    select(gpu)
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(arguments[0]))
for gpu in (2, 3) * 3:
    select(gpu)
print(cpus(), opened)
"""
    assert followed(program).stdout == "[1] []\n"


def test_spawned_workers_find_the_scripts_classes_if_the_image_imports_multiprocessing(on_two_nodes, bound, tmp_path):
    (tmp_path / "image").mkdir()
    (tmp_path / "image/sitecustomize.py").write_text("import multiprocessing")
    program = """
import multiprocessing
class Result: pass
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(type(pool.apply_async(Result).get(100)) is Result)
"""
    result = on_two_nodes(bound("train.py"), {"PYTHONPATH": f"{tmp_path / 'image'}:{ROOT}"}, program)
    assert result.stdout == "True\n", result.stderr


def test_scripts_output_is_flushed_before_its_exit_functions(followed):
    assert followed("import atexit; print('result'); atexit.register(os._exit, 0)").stdout == "result\n"


def test_program_that_extends_pythonpath_with_care_gains_no_working_folder(on_two_nodes, tmp_path, standins):
    (tmp_path / "child").mkdir()
    (tmp_path / "child/show.py").write_text("import os, sys; print(os.getcwd() in sys.path)")
    program = """
path = os.pathsep.join(filter(None, ["/opt/lib", os.environ.get("PYTHONPATH")]))
subprocess.run([sys.executable, "child/show.py"], env={**os.environ, "PYTHONPATH": path})
"""
    command = [standins.bare_python, write_preamble(tmp_path / "task.sh", ["train.py"])]
    assert on_two_nodes(command, {"PYTHONPATH": None}, program).stdout == "False\n"
