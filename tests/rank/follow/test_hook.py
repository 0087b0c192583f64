"""The hook as a program meets it, on this host. test_in_guest.py judges the placements."""

import ast
import subprocess
import sys

import pytest

from tests.support.paths import TOOLS, unavailable
from tests.support.standins import (
    fake_gpus,
    rank_lines,
    torchrun_env,
    warning_codes,
    write_preamble,
)

GPUS = ["00ff:01:00.0", "00ff:02:00.0"]
TWO_GPUS = {"FAKE_GPUS": fake_gpus(GPUS), "NEMO_NUMA_NODES": ",".join(f"{gpu}=0" for gpu in GPUS)}
RANK_1 = " ".join(f"{name}={value}" for name, value in torchrun_env(1, 2).items())
VIEW = """
import sys
image = sys.modules.get("sitecustomize")
print(sys.path, image and image.__file__, len(sys.path_hooks))
import ctypes
"""


def gpus_in(log):
    return [line["gpu_pci"] for line in rank_lines(log)]


@pytest.mark.parametrize("launcher", ["", RANK_1], ids=["no rank", "rank"])
@pytest.mark.parametrize("own_sitecustomize", [False, True])
def test_descendant_sees_what_it_would_have(execute, bound, standins, tmp_path, launcher, own_sitecustomize):
    (tmp_path / "view.py").write_text(VIEW)
    (tmp_path / "image").mkdir()
    (tmp_path / "image/ctypes.py").write_text("print('the user has a module of this name')")
    if own_sitecustomize:
        (tmp_path / "image/sitecustomize.py").write_text("print('the image has one')")
    script = ["sh", "-c", f"PYTHONPATH=$PYTHONPATH:image {launcher} {standins.bare_python} view.py"]
    plain, followed = execute(script, TWO_GPUS), execute(bound(*script, python=False), TWO_GPUS)
    assert (followed.returncode, followed.stdout) == (0, plain.stdout), followed.stderr
    assert gpus_in(followed.stderr) == ["none", GPUS[1]][: 2 if launcher else 1]


def test_where_the_package_is_installed_a_script_may_overwrite_pythonpath(execute, bound):
    script = ["sh", "-c", f"PYTHONPATH=elsewhere {RANK_1} {sys.executable} -I -c pass"]
    assert gpus_in(execute(bound(*script, python=False), TWO_GPUS).stderr) == ["none", GPUS[1]]


def test_installing_does_nothing_to_an_interpreter_that_was_not_asked(execute):
    code = "import sys; print([name for name in sys.modules if 'numa' in name], len(sys.meta_path) < 6)"
    result = execute([sys.executable, "-c", code], {**TWO_GPUS, **torchrun_env(1, 2)})
    assert (result.stdout, result.stderr) == ("[] True\n", "")


def test_command_that_shuts_the_hook_out_is_told(execute, bound):
    result = execute(bound("env", "-i", "/bin/true", python=False), TWO_GPUS)
    assert warning_codes(result.stderr) == ["hook-lost"]
    assert "expect" in rank_lines(result.stderr)[0]


@pytest.mark.parametrize(("on_error", "code", "output"), [("fail", 78, ""), ("warn", 0, "ran\n")])
def test_descendant_that_cannot_be_bound(execute, bound, on_error, code, output):
    script = ["sh", "-c", f"NEMO_NUMA_NODES=999,999 {RANK_1} {sys.executable} -c 'print(\"ran\")'"]
    result = execute(bound(*script, python=False), {**TWO_GPUS, "NEMO_NUMA_ON_ERROR": on_error})
    assert (result.returncode, result.stdout, result.stderr.count("code=bad-node")) == (code, output, 1)


@pytest.mark.parametrize(
    "inner",
    [
        "-m nemo_numa.run --memory=preferred true",
        "-c 'import nemo_numa as n; n.bind(None, n.Options(memory=\"preferred\"))'",
    ],
)
def test_a_descendants_own_options_outrank_the_hooks(execute, bound, inner):
    result = execute(bound("sh", "-c", f"{RANK_1} {sys.executable} {inner}", python=False), TWO_GPUS)
    assert (rank_lines(result.stderr)[-1]["memory"], warning_codes(result.stderr)) == ("preferred:0", [])


QUERY = """
import ctypes, os, sys
from nemo_numa._rank.gpus import libcuda
ask = lambda: (libcuda.addresses(), libcuda.gpus_with_context())
answers = [ask(), "libcuda" in open("/proc/self/maps").read()]
cuda = ctypes.CDLL(sys.argv[1])
answers += [ask(), len(os.listdir("/proc/self/task")), cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))]
for name in ("cuDeviceGet", "cuDevicePrimaryCtxGetState", "cuDeviceGetPCIBusId"):
    getattr(cuda, name)
if sys.argv[2:]:
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(None, 1)
    answers.append(ask())
print(answers)
"""
NOT_STARTED = [((), ()), False, ((), ()), 1, 3]  # 3 is CUDA's "not initialized".


def test_query_reads_the_contexts_and_starts_nothing(execute):
    result = execute([sys.executable, "-c", QUERY, "libcuda.so.1", "start"], TWO_GPUS)
    assert ast.literal_eval(result.stdout) == [*NOT_STARTED, (tuple(GPUS), (1,))]


@pytest.mark.slow
def test_query_does_not_start_the_real_library():
    library = next(TOOLS.glob("libcuda/**/libcuda.so.1"), None) or unavailable("the real libcuda")
    output = subprocess.run([sys.executable, "-c", QUERY, library], capture_output=True, text=True, check=True).stdout
    assert ast.literal_eval(output) == NOT_STARTED


@pytest.mark.parametrize(
    ("flags", "is_lost_if_carried", "is_lost_if_installed"),
    [("-S", True, True), ("-uI", True, False), ("-E", True, False), ("-u", False, False), ("-XSIE", False, False)],
)
def test_python_flag_that_shuts_the_hook_out_is_told(
    execute, standins, tmp_path, flags, is_lost_if_carried, is_lost_if_installed
):
    command = [str(standins.bare_python), flags, "-c", "pass"]
    carried = [sys.executable, write_preamble(tmp_path / "preamble.sh", command, python=False)]
    installed = [sys.executable, "-m", "nemo_numa.run", "--", *command]
    warnings = [warning_codes(execute(each, TWO_GPUS).stderr) for each in (carried, installed)]
    assert warnings == [["hook-lost"] * is_lost_if_carried, ["hook-lost"] * is_lost_if_installed]


def test_bind_in_a_carried_task_raises_the_images_own_error_classes(execute, tmp_path):
    (tmp_path / "train.py").write_text("""
import nemo_numa
for arguments in ([9], [0, nemo_numa.Options(cpus="all")]):
    try:
        nemo_numa.bind(*arguments)
    except nemo_numa.NumaError as error:
        print(error.code, error.exit_code)
""")
    env = {**TWO_GPUS, "NEMO_NUMA_NODES": f"{GPUS[0]}=0,{GPUS[1]}=9"}
    command = [sys.executable, write_preamble(tmp_path / "preamble.sh", ["train.py"])]
    assert execute(command, env).stdout == "too-many-ranks 1\nbad-option 2\n"


@pytest.mark.parametrize(
    ("assignment", "is_lost"),
    [
        ('PYTHONPATH="own:$PYTHONPATH"', True),
        ("PYTHONPATH=$PYTHONPATH:own", False),
        ("PYTHONPATH=other:$PYTHONPATH", False),
    ],
)
def test_only_a_sitecustomize_that_comes_before_the_hook_is_told(execute, tmp_path, assignment, is_lost):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").touch()
    preamble = write_preamble(tmp_path / "preamble.sh", ["sh", "-c", f"{assignment} true"], python=False)
    assert warning_codes(execute([sys.executable, preamble], TWO_GPUS).stderr) == ["hook-lost"] * is_lost


def test_program_goes_on_if_the_zip_is_removed(execute, standins, tmp_path):
    code = "import glob, os; os.remove(*glob.glob('*.zip')); import cupy, warp; print('on')"
    (tmp_path / "cupy.py").touch()
    (tmp_path / "warp.py").touch()
    preamble = write_preamble(
        tmp_path / "preamble.sh", ["sh", "-c", f'{standins.bare_python} -c "{code}"'], python=False
    )
    result = execute([standins.bare_python, preamble], {**TWO_GPUS, "PYTHONPATH": None})
    assert (result.stdout, warning_codes(result.stderr)) == ("on\n", ["hook-lost"])
