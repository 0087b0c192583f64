"""Any other command replaces the process, as if it had been started directly."""

import shutil
import signal
import subprocess
import sys

import pytest

from nemo_numa._submit import preamble
from tests.launchers.views import OUR_VARIABLES
from tests.support.cli import assert_one_clear_line
from tests.support.paths import ROOT, require_program
from tests.support.standins import assert_refused, log_fields, write_preamble

OURS = tuple(f"{name}=" for name in (*OUR_VARIABLES, "PYTHONPATH", "SHLVL"))
AWKWARD = ["two words", "'''", '"', "$HOME", "$(id)", "`id`", "a\nb", "k=[1,2]", "héllo✓", "", "\\", "%41", "--", "*"]


def test_arguments_stay_text(execute, bound):
    result = execute([*bound("printf", r"%s\0", *AWKWARD, python=False), *AWKWARD], {"LANG": "C"})
    assert result.stdout.split("\0")[:-1] == AWKWARD * 2, result.stderr


def test_environment_signals_descriptors_and_stdin(execute, bound):
    look = ["sh", "-c", "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; cat; env | sort"]
    plain, wrapped = (
        execute(command, {"LANG": "C"}, input="line\n").stdout.splitlines()
        for command in (look, bound(*look, python=False))
    )
    assert [line for line in wrapped if not line.startswith(OURS)] == [
        line for line in plain if not line.startswith(OURS)
    ]
    assert any(line.startswith("PYTHONPATH=") and line.endswith(f"/follow/hook:{ROOT}") for line in wrapped)


def test_no_supervisor_stays_behind(bound):
    command = bound("sh", "-c", "echo $$; exec sleep 100", python=False)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as rank:
        assert int(rank.stdout.readline()) == rank.pid
        rank.terminate()
        assert rank.wait(60) == -signal.SIGTERM


def test_script_without_a_shebang_and_its_exit_code(execute, bound, tmp_path):
    (tmp_path / "train").write_text("[[ $BASH ]] && exit $1\n")
    (tmp_path / "train").chmod(0o755)
    assert execute(bound("./train", "9", python=False)).returncode == 9


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("./no-such-file", 127), ("/etc/passwd", 126)])
def test_command_that_cannot_run(execute, bound, program, code):
    result = execute(bound(program, python=False))
    assert result.returncode == code
    assert f"code=cannot-run cannot run {program!r}" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "command", [["torchrun", "x.py"], ["/bin/mpirun", "x"], ["python3", "-m", "torch.distributed.run"]]
)
def test_launcher_under_the_binding_is_refused(execute, bound, command):
    assert_refused(execute(bound(*command, python=False), {"NEMO_NUMA_FOLLOW": "off"}), "launcher-wrapped")


@pytest.mark.parametrize("command", [["srun", "x"], ["/bin/mpirun", "x"], ["jsrun", "x"], ["flux", "run", "x"]])
def test_launcher_of_other_hosts_is_refused_even_when_following(execute, bound, command):
    assert_refused(execute(bound(*command, python=False)), "launcher-wrapped")


def test_without_following_no_hook_is_added_to_the_environment(execute, bound):
    plain, wrapped = (
        execute(command, {"NEMO_NUMA_FOLLOW": "off"}).stdout.splitlines()
        for command in (["env"], bound("env", python=False))
    )
    assert {line.partition("=")[0] for line in set(wrapped) ^ set(plain)} <= {*OUR_VARIABLES, "SHLVL", "PWD"} - {
        "NEMO_NUMA_HANDOFF"
    }


def test_flag_off_runs_untouched_and_silently(execute, bound):
    env = {"NEMO_KUBEFLOW_NUMA_BINDING": " Off", "NEMO_NUMA_CPUS": "nonsense"}
    result = execute(bound("sh", "-c", "echo ${NEMO_NUMA_BOUND-unbound}", python=False), env)
    assert (result.stdout, result.stderr) == ("unbound\n", "")


@pytest.mark.parametrize("variable", ["NEMO_KUBEFLOW_NUMA_BINDING", "NEMO_NUMA_CPUS", "LOCAL_RANK"])
def test_bad_value_in_the_ranks_environment(execute, bound, variable):
    result = execute(bound("echo", python=False), {"RANK": 5, "LOCAL_RANK": 0, variable: "maybe\nso"})
    assert_refused(result, "bad-local-rank" if variable == "LOCAL_RANK" else "bad-option", variable, "rank=5")


@pytest.mark.parametrize(
    "words", [[], ["--cpus"], ["--cpus", "--", "true"], ["--cpu=node", "true"], ["--cpus=all", "true"]]
)
def test_bad_usage_of_run(execute, words):
    assert_one_clear_line(execute([sys.executable, "-m", "nemo_numa", "run", *words]), 2)


def test_run_takes_a_python_file_as_torchrun_does_and_imports_no_typer(execute, tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.argv)")
    command = [sys.executable, "-X", "importtime", shutil.which("nemo-numa", path=sys.prefix + "/bin"), "run"]
    result = execute([*command, "--memory", "preferred", "train.py", "-h"])
    assert result.stdout == "['train.py', '-h']\n"
    assert log_fields(result.stderr)["memory"].startswith("preferred:")
    assert not {"typer", "rich", "pynvml"} & set(result.stderr.split())


@pytest.mark.parametrize(
    ("env", "level"),
    [({}, "error"), ({"NEMO_NUMA_ON_ERROR": "warn"}, "warning"), ({"NEMO_KUBEFLOW_NUMA_BINDING": "0"}, None)],
)
def test_image_without_python(execute, tmp_path, env, level):
    script = write_preamble(tmp_path / "preamble.sh", [shutil.which("printf"), "%s|", *AWKWARD], python=False)
    parent = [require_program("timeout"), "60"]  # Not a Python, which the preamble would borrow.
    result = execute([*parent, script, "last"], {"PATH": tmp_path, **env})
    if level == "error":
        assert_refused(result, "no-python")
    else:
        assert result.stdout == "|".join([*AWKWARD, "last", ""])
        assert (f"[nemo_numa] {level}:" in result.stderr) if level else not result.stderr


@pytest.mark.parametrize(
    ("flags", "variable", "runs"),
    [
        (["--on-error=fail"], "warn", False),
        (["--on-error=warn"], "fail", True),
        (["--submitted=on_error=warn"], "fail", False),
        (["--submitted=on_error=warn"], " ", True),
        (["--submitted=on_error=fail"], " Warn ", True),
        ([], "do not warn", False),
    ],
)
def test_on_error_means_the_same_with_and_without_python(execute, tmp_path, flags, variable, runs):
    preamble.write(tmp_path / "task.sh", flags, preamble.Target([shutil.which("echo"), "ran"]))
    command = [require_program("timeout"), "60", shutil.which("bash"), "task.sh"]
    env = {"NEMO_NUMA_ON_ERROR": variable, "NEMO_NUMA_NODES": "999"}
    for result in (execute(command, env), execute(command, {**env, "PATH": tmp_path})):
        assert (result.returncode, result.stdout) == ((0, "ran\n") if runs else (78, "")), result.stderr


@pytest.mark.parametrize("words", ["", "-u train.py", "-m train", "-W ignore -X utf8 train.py"])
def test_local_rank_flag_that_a_launcher_puts_first_reaches_the_program(execute, tmp_path, words):
    command = [sys.executable, *words.split()] if words else ["train.py"]
    (tmp_path / "train.py").write_text("import sys; print(sys.argv[1:])")
    result = execute([sys.executable, "-m", "nemo_numa.run", "--local_rank=1", "--", *command, "--lr=3"])
    assert result.stdout == "['--local_rank=1', '--lr=3']\n"
