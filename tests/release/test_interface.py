"""The product has exactly the interface that its page lists. test_frozen_interface.py guards releases."""

import inspect
import json
import re
import subprocess
import sys

import pytest
import typer

import nemo_numa
from nemo_numa._cli.app import build_app
from tests.cluster.support.objects import node, nrt
from tests.support import in_process
from tests.support.cli import nemo_numa as run_command
from tests.support.paths import ROOT
from tests.support.standins import log_fields, write_preamble

PAGE = (ROOT / "docs/reference/interface.md").read_text()


def table(heading):
    """The first two columns of the table with this first heading, without backticks."""
    rows = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)[1].replace("`", "").splitlines()
    return {row.split("|")[1].strip(): row.split("|")[2].split() for row in rows}


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("Plugin" in name)) for name in table("Name")]
)
def test_python_names(name):
    assert sorted(nemo_numa.__all__) == sorted(table("Name"))
    assert list(inspect.signature(getattr(nemo_numa, name)).parameters) == table("Name")[name]


def test_importing_loads_nothing_heavy():
    names = ", ".join(name for name in nemo_numa.__all__ if name != "NumaPlugin")
    code = f"import sys; from nemo_numa import {names}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"nemo_run", "torch", "typer", "kubernetes"}.isdisjoint(loaded)


def test_commands_and_flags():
    groups = table("Group")
    listed = {}
    for name, words in table("Command").items():
        listed[name] = {flag for word in words for flag in groups.get(word, [word])}
        if name not in ("run", "submit"):
            listed[name].add("--json")
    assert listed == {
        name: {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}
        for name, command in commands(typer.main.get_command(build_app()))
    }


@pytest.mark.parametrize("name", table("Command"))
def test_help_gives_an_example_in_plain_text(name):
    text = in_process.command(*name.split(), "--help").stdout
    assert f"nemo-numa {name}" in text.partition("Example")[2]
    assert text.isascii() and "\x1b" not in text


def test_help_groups_the_commands_by_reader_with_the_trainers_first():
    sections = re.findall(r"^Commands for (\w+):\n((?:  .*\n)+)", run_command("--help").stdout, re.MULTILINE)
    groups = {reader.lower(): re.findall(r"^  (\S+)  ", rows, re.MULTILINE) for reader, rows in sections}
    assert list(groups) == ["training", "operators", "kubernetes"]
    assert groups["training"][:6] == ["run", "submit", "check", "report", "audit", "compare"]
    listed = [name for names in groups.values() for name in names]
    assert sorted(listed) == sorted({name.split()[0] for name in table("Command")})
    for folder, names in groups.items():
        pages = "".join(page.read_text() for page in (ROOT / "docs" / folder).glob("*.md"))
        assert [name for name in names if f"nemo-numa {name}" not in pages] == []


def test_version(tmp_path):
    version, checksum, _without_comments = run_command("--version").stdout.splitlines()
    assert version == f"nemo-numa {nemo_numa.__version__}"
    write_preamble(tmp_path / "task.numa.sh", ["train.py"])
    subprocess.run(["sha256sum", "--check", "--strict"], input=checksum, text=True, cwd=tmp_path, check=True)
    assert f"## {nemo_numa.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_variables():
    sources = "".join(path.read_text() for path in ROOT.glob("nemo_numa/**/*.py"))
    pages = PAGE + (ROOT / "docs/training/options.md").read_text()
    assert set(re.findall(r"\bNEMO_[A-Z_]*[A-Z]\b", sources)) == set(re.findall(r"`(NEMO_\w+)`", pages))


def test_log_line():
    result = run_command("run", "--numa-nodes", "0", "--memory", "bind", "--", "true", env={"NODE_NAME": "n1"})
    only_in_some = ("gpus", "numa_nodes", "helper_cpus", "expect")
    assert list(log_fields(result.stderr)) == [key for key in " ".join(table("Key")).split() if key not in only_in_some]


@pytest.mark.parametrize("name", table("Output"))
def test_json_keys(name, tmp_path):
    (tmp_path / "on.log").write_text(run_command("run", "--numa-nodes", "0", "--", "true").stderr + "took 1\n")
    (tmp_path / "off.log").write_text("took 2\n")
    (tmp_path / "nodes.json").write_text(json.dumps({"kind": "List", "items": [node(), nrt()]}))
    arguments = {
        "plan": ["--numa-nodes", "0"],
        "report": ["on.log"],
        "compare": ["--metric", r"took (\d)", "--on", "on.log", "--off", "off.log"],
        "bench": ["--size", "8", "--rounds", "1", "--no-cuda"],
        "cluster fit": ["--gpus", "1", "--from", "nodes.json"],
    }
    result = run_command(*name.split(), *arguments.get(name, []), "--json", cwd=tmp_path)
    printed = json.loads(result.stdout)
    assert printed.pop("schema") == 1
    assert sorted(printed) == sorted(table("Output")[name])
