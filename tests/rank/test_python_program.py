"""A Python program that is bound in-process can't tell."""

import re
import signal
import subprocess
import sys

import pytest

PROGRAM = """
import sys
modules = sorted(sys.modules)
import atexit, gc, multiprocessing, os, pickle, signal, threading

class Model:
    pass

def square(number):
    return __name__, number * number

finders = [finder for finder in sys.meta_path if not hasattr(finder, "watches_for_nemo_numa")]

def typed(number: int): ...

if __name__ == "__main__":
    print(__file__, __spec__ and __spec__.name, __package__, __doc__, type(__loader__).__name__, sorted(globals()))
    print(sys.argv, sys.orig_argv, sys.path, len(finders), typed.__annotations__)
    print([name for name in modules if name.partition(".")[0] in ("numa", "pynvml")])
    print(signal.getsignal(signal.SIGINT), threading.current_thread().name, os.getppid(), gc.isenabled())
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(square, [3]))
    atexit.register(lambda: print("at exit:", type(pickle.loads(pickle.dumps(Model())))))
"""


def without_our_lines(stderr):
    return re.sub(r"(?m)^\[nemo_numa\] .*\n", "", stderr)


def assert_alike(execute, bound, *words):
    plain, wrapped = execute([sys.executable, *words]), execute(bound(*words))
    assert "status=bound" in wrapped.stderr
    assert (wrapped.returncode, wrapped.stdout) == (plain.returncode, plain.stdout)
    assert without_our_lines(wrapped.stderr) == plain.stderr
    return plain


@pytest.mark.parametrize("words", [["my code/train.py"], ["link.py"], ["-m", "package.train"], ["-m", "package"]])
def test_main_module_pickling_workers_and_atexit(execute, bound, tmp_path, words):
    for name in ("my code/train.py", "package/train.py", "package/__main__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(PROGRAM.replace('"spawn", "forkserver"', "") if "main" in name else PROGRAM)
    (tmp_path / "link.py").symlink_to("my code/train.py")
    plain = assert_alike(execute, bound, *words, "two words", "", "--cpus", "--", "%41")
    assert "at exit: <class '__main__.Model'>" in plain.stdout, plain.stderr


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("def fail():\n    raise ValueError('no')\nfail()", 1),
        ("import sys; sys.excepthook = lambda *error: print(error[2].tb_lineno); 1 / 0", 1),
        ("raise SystemExit(42)", 42),
        ("raise SystemExit('message')", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("def broken(:", 1),
        ("# coding: latin-1\nprint(ascii('\xe9'))", 0),
    ],
)
def test_endings_and_tracebacks(execute, bound, tmp_path, source, code):
    (tmp_path / "train.py").write_text(source, encoding="latin-1")
    assert assert_alike(execute, bound, "train.py").returncode == code


@pytest.mark.parametrize("words", [["missing.py"], ["-m", "missing"], ["-O", "-c", "print(__debug__)"], ["folder"]])
def test_forms_that_need_a_new_interpreter(execute, bound, tmp_path, words):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/__main__.py").write_text("print(__file__)")
    assert_alike(execute, bound, *words)


def test_users_modules_neither_hijack_ours_nor_lose_to_them(execute, bound, tmp_path):
    for name in ("ctypes", "struct", "json", "dataclasses", "numa", "pynvml"):
        (tmp_path / f"{name}.py").write_text(f"print('my {name}')")
    (tmp_path / "train.py").write_text("print('start'); import ctypes, struct, json, dataclasses, numa, pynvml")
    assert assert_alike(execute, bound, "train.py").stdout.count("my ") == 6


def test_ps_shows_the_scripts_name(execute, bound, tmp_path):
    (tmp_path / "my_training.py").write_text("print(open('/proc/self/cmdline').read().split(chr(0))[-3:-1])")
    assert execute([*bound("my_training.py"), "--lr=3"]).stdout == "['my_training.py', '--lr=3']\n"


def test_program_is_the_process_that_was_started_and_gets_sigterm(bound, tmp_path):
    (tmp_path / "train.py").write_text("""
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(17))
print(os.getpid(), flush=True)
while True:
    time.sleep(0.01)
""")
    with subprocess.Popen(bound(tmp_path / "train.py"), stdout=subprocess.PIPE, text=True) as rank:
        assert rank.stdout.readline().split() == [str(rank.pid)]
        rank.terminate()
        assert rank.wait(60) == 17


@pytest.mark.parametrize("flags", ["-O -m", "-Om", "-W error -Bum"])
def test_flags_of_the_launchers_interpreter_reach_a_new_interpreter(execute, flags):
    code = "import sys; print(sys.flags, sys.warnoptions, sys.stdout.write_through)"
    wrapped = execute([sys.executable, *flags.split(), "nemo_numa.run", "--python", "--", "-c", code])
    plain = execute([sys.executable, *flags.removesuffix("m").removesuffix("-").split(), "-c", code])
    assert wrapped.stdout == plain.stdout != ""
