import itertools

import pytest

from tests.support.paths import ROOT
from tests.support.standins import WHERE, write_preamble

_numbers = itertools.count()


@pytest.fixture
def start(guest, standins):
    """Start a program bound. Unless told otherwise, the image has no packages, no numactl and no nvidia-smi.

    A preamble compiles the package from its zip, which is slow under emulation. So the default route is `run`.
    """

    def start(env, *args, program=WHERE, route="run", before=(), options=None, python=standins.bare_python, **details):
        options = options or {}
        if route == "preamble":
            command = [write_preamble(guest.folder / f"preamble{next(_numbers)}.sh", [str(program)], **options)]
        else:
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            command = ["-m", "nemo_numa.run", *flags, "--python", "--", program]
        installed = {"PYTHONPATH": ROOT} if route == "run" else {}
        return guest.run(
            [*before, python, *command, *args], {"PATH": standins.bare_path, **installed, **env}, **details
        )

    return start
