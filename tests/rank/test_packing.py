"""What is carried is the same program as what is installed."""

import ast
import hashlib
import importlib.metadata
import os
import subprocess
import sys
import zipfile

import pytest

from nemo_numa._submit import archive
from nemo_numa._submit.archive import without_comments
from tests.launchers.host import sandbox
from tests.support.paths import ROOT
from tests.support.standins import WHERE, assert_refused, log_fields, write_preamble

RANK = ROOT / "nemo_numa/_rank"
ON_NODE_0 = {"NEMO_NUMA_NODES": 0, "PYTHONPATH": None}


def test_zip_holds_the_plain_source_and_py_libnuma_with_its_licence(tmp_path):
    write_preamble(tmp_path / "preamble.sh", ["train.py"])
    with zipfile.ZipFile(tmp_path / archive.zip_name()) as carried:
        files = {name: carried.read(name) for name in carried.namelist()}
    left_out = {RANK / name for name in archive._NOT_CARRIED}
    ours = {str(path.relative_to(ROOT)): path.read_bytes() for path in set(RANK.rglob("*.py")) - left_out}
    assert ours.items() <= files.items()
    assert {name.rpartition("/")[0] for name in files.keys() - ours.keys()} == {"py-libnuma", "py-libnuma/numa"}
    assert b"MIT License" in files["py-libnuma/LICENSE"]


def test_preamble_is_short_and_it_and_the_version_name_the_zips_checksum(tmp_path):
    preamble = write_preamble(tmp_path / "preamble.sh", ["train.py"]).read_text()
    [carried] = tmp_path.glob("*.zip")
    checksum = hashlib.sha256(carried.read_bytes()).hexdigest()
    assert len(preamble.splitlines()) < 70 and max(map(len, preamble.splitlines())) <= 120 and checksum in preamble
    # Another process, time zone and hash seed give the same bytes.
    env = {**os.environ, "TZ": "Asia/Tokyo", "PYTHONHASHSEED": "7"}
    version = subprocess.check_output([sys.executable, "-m", "nemo_numa", "--version"], env=env, text=True)
    assert version.splitlines()[1] == f"{checksum}  {carried.name}"


def test_packing_does_not_import_py_libnuma():
    """Its import fails on a submitter's laptop, which has no libnuma."""
    code = "import sys; sys.modules['numa'] = None; from nemo_numa._submit import archive; archive.zip_bytes()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_zip_without_comments_fits_in_one_argument_with_room_for_the_rest_of_a_command():
    assert len(archive.zip_as_argument()) < 112 * 1024


@pytest.mark.parametrize("python", [True, False])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 1000)], ids=["missing", "changed"])
def test_zip_that_is_not_the_preambles_is_never_run(execute, tmp_path, damage, python):
    script = write_preamble(tmp_path / "preamble.sh", ["-c", "print('ran')"] if python else ["echo", "ran"], python)
    damage(tmp_path / archive.zip_name())
    command = [sys.executable, script] if python else [script]
    assert_refused(execute(command), "bad-zip", archive.zip_name())
    assert execute(command, {"NEMO_NUMA_ON_ERROR": "warn"}).stdout == "ran\n"


NOTING_CALLS = """
import ctypes
class Noting:
    def __getattr__(self, name):
        print("called", name)
        return getattr(REAL, name)
REAL, LIBNUMA = LIBNUMA, Noting()
"""


def test_rank_binds_through_the_images_py_libnuma_and_never_shadows_it(execute, standins, tmp_path):
    for file in importlib.metadata.files("py-libnuma"):
        if file.suffix == ".py":
            (tmp_path / "site" / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / file).write_text(file.read_text() + NOTING_CALLS * (file.name == "__init__.py"))
    (tmp_path / "train.py").write_text("import numa; print(numa.__file__)")
    command = [standins.bare_python, write_preamble(tmp_path / "preamble.sh", ["train.py"])]
    lines = execute(command, {**ON_NODE_0, "PYTHONPATH": tmp_path / "site"}).stdout.splitlines()
    assert {"called numa_sched_setaffinity", "called set_mempolicy"} <= set(lines)
    assert lines[-1] == str(tmp_path / "site/numa/__init__.py")


def test_image_without_py_libnuma_binds_through_the_carried_one_and_the_program_cannot_import_that(
    execute, standins, tmp_path
):
    program = """
import importlib.util, sys
print(sys.modules["_nemo_numa.bind.libnuma"].py_libnuma().__file__, importlib.util.find_spec("numa"))
"""
    (tmp_path / "train.py").write_text(program)
    result = execute([standins.bare_python, write_preamble(tmp_path / "preamble.sh", ["train.py"])], ON_NODE_0)
    assert result.stdout == f"{tmp_path / archive.zip_name()}/py-libnuma/numa/__init__.py None\n", result.stderr


def test_kernel_without_numa_is_no_finding(execute, standins, tmp_path):
    command = [standins.forbid_mempolicy, sys.executable, write_preamble(tmp_path / "preamble.sh", [str(WHERE)])]
    result = execute([*sandbox(tmp_path, nodes=1), *command], {**ON_NODE_0, "NO_NUMA": 1})
    assert (log_fields(result.stderr)["status"], len(result.stderr.splitlines())) == ("bound", 1)


def names_and_their_lines(source):
    return [(node.id, node.lineno) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]


def test_stripping_keeps_every_name_on_its_line():
    for path in RANK.rglob("*.py"):
        source = path.read_text()
        assert names_and_their_lines(without_comments(source)) == names_and_their_lines(source), path


def test_only_comments_and_docstrings_are_cut():
    source = '''"""A module."""
class Empty:
    """Nothing

    else."""

def label(gpu: Gpu) -> str:  # Why.
    return "# kept"
'''
    expected = ['""', "class Empty:", '    ""', "", "", "", "def label(gpu: Gpu) -> str:", '    return "# kept"']
    assert without_comments(source).splitlines() == expected


def test_traceback_from_a_carried_rank_names_the_real_file_and_line(execute, tmp_path):
    (tmp_path / "train.py").write_text("import traceback; traceback.print_stack()")
    log = execute([sys.executable, write_preamble(tmp_path / "preamble.sh", ["train.py"])]).stderr
    real_lines = (RANK / "start/python_main.py").read_text().splitlines()
    [number] = [number for number, line in enumerate(real_lines, 1) if "exec(code, vars(main))" in line]
    assert f'nemo_numa/_rank/start/python_main.py", line {number}, in run\n    exec(code, vars(main))' in log
