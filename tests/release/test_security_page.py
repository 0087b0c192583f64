"""The security page's lists, held against what the code really does."""

import ast
import re
import subprocess
import sys

import pytest

from nemo_numa._commands.site import capabilities
from nemo_numa._rank.gpus.amd import THREAD_VARIABLES
from nemo_numa._rank.plan.nics import EXPORTS
from nemo_numa._submit import preamble
from tests.support.cuda_standin import real_torch
from tests.support.docs import run_shell
from tests.support.paths import ROOT
from tests.support.standins import write_preamble

PAGE = (ROOT / "docs/reference/security.md").read_text()


def listed_under(heading):
    """The names in the first column of that section's table."""
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return {name for cell in re.findall(r"^\| (`.*?) \|", section, re.M) for name in re.findall("`(.*?)`", cell)}


def test_the_whole_preamble_is_shown():
    assert f"```text\n{(ROOT / 'nemo_numa/_submit/preamble.txt').read_text()}```" in PAGE


@pytest.mark.parametrize("comments", [True, False])
def test_commands_verify_a_zip_and_refuse_a_changed_one(tmp_path, comments):
    [commands] = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    preamble.write(tmp_path / "task.numa.sh", [], preamble.Target(["true"]), comments=comments)
    assert ".zip: OK" in run_shell(commands, tmp_path, {})
    assert {path.name for path in (tmp_path / "unpacked/nemo_numa").iterdir()} == {"_rank"}
    [archive] = tmp_path.glob("*.zip")
    archive.write_bytes(archive.read_bytes() + b" ")
    assert ".zip: FAILED" in run_shell(f"{commands.splitlines()[0]} 2>&1 || true", tmp_path, {})


# Every function that has changed in any module of torch or JAX, or in one of their classes.
CHANGED_FUNCTIONS = """
import sys, types, torch, jax, nemo_numa

def functions():
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in ("torch", "jax")]
    modules = [module for module in modules if type(module) is types.ModuleType]
    classes = [each for module in modules for each in vars(module).values() if issubclass(type(each), type)]
    members = {(id(owner), name): each for owner in modules + classes for name, each in vars(owner).items()}
    return {key: each for key, each in members.items() if callable(each)}

before = functions()
nemo_numa.follow()
after = functions()
listed = {(id(eval(owner)), name) for owner, _, name in (word.rpartition(".") for word in sys.argv[1:])}
print([name for _, name in listed ^ {key for key in before if after.get(key) is not before[key]}])
"""


@pytest.mark.slow
def test_wrapped_functions():
    command = [sys.executable, "-c", CHANGED_FUNCTIONS, *listed_under("What we wrap")]
    assert subprocess.check_output(command, env=real_torch(), text=True) == "[]\n"


def test_variables_and_files_that_a_job_gains(tmp_path, standins):
    show = ["-c", "import os; print(dict(os.environ))"]
    home = tmp_path / "home"
    home.mkdir()
    env = {"LOCAL_RANK": "0", "NEMO_NUMA_NODES": "0", "HOME": str(home), "TMPDIR": str(home), "LANG": "C.UTF-8"}
    task = write_preamble(tmp_path / "task.numa.sh", show)
    files = set(tmp_path.rglob("*"))
    plain, wrapped = (
        ast.literal_eval(subprocess.check_output([standins.bare_python, *words], env=env, cwd=home, text=True))
        for words in (show, [task])
    )
    gained = {name for name, _value in wrapped.items() ^ plain.items()}
    on_other_hosts = {*THREAD_VARIABLES, *(variable for variable, _most in EXPORTS.values())}
    assert gained | on_other_hosts == listed_under("What a job gains")
    assert set(tmp_path.rglob("*")) == files


def test_capabilities_of_the_agent():
    assert listed_under("What the agent may do") == set(capabilities(binds=True))
