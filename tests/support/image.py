"""A Python environment like a training image: it has the frameworks, and lacks nemo_numa until that is installed."""

import shlex
import shutil
import venv

from tests.support.paths import LESS_GC_FILES, ROOT
from tests.support.standins import write_preamble


class Image:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        [self.site] = folder.glob("lib/python*/site-packages")
        shutil.copytree(LESS_GC_FILES, self.site, dirs_exist_ok=True)
        self.add_program("torchrun", "torch.distributed.run")
        self.add_program("accelerate", "accelerate.commands.accelerate_cli")

    def borrow(self, folders):
        """Take the packages in `folders`. Their own .pth files, which may lead to the checkout, are not read."""
        (self.site / "borrowed.pth").write_text("\n".join(map(str, folders)))

    def add_program(self, name, module):
        """Add the script that pip would write for the function `main` of `module`."""
        script = f"import sys\nfrom {module} import main\nif __name__ == '__main__':\n    sys.exit(main())\n"
        self.add_script(name, script)

    def add_script(self, name, text):
        (self.bin / name).write_text(f"#!{self.bin}/python\n{text}")
        (self.bin / name).chmod(0o755)

    def install(self):
        """Add nemo_numa, as its wheel does."""
        for name in ("nemo_numa", "nemo_numa.pth"):
            (self.site / name).symlink_to(ROOT / name)
        self.add_program("nemo-numa", "nemo_numa.__main__")


def carried(line, preamble):
    """Write the preamble of a task that runs `line`, and return the line that starts the preamble."""
    program, *arguments = shlex.split(line)
    if program == "python":
        return f"python {write_preamble(preamble, arguments)}"
    return f"bash {write_preamble(preamble, [program, *arguments], python=False)}"
