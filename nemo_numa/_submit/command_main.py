"""The second half of `nemo-numa submit`. The command's own Python runs this file as a script, and it runs the command.

Its arguments are the options as JSON, and then `-m MODULE` or `-- SCRIPT`, and then the program's arguments.
"""

import os
import sys


def main() -> None:
    loaded, user_path = set(sys.modules), sys.path[:]
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in user_path if entry != folder]  # Our modules must not shadow the standard ones.
    if sys.hexversion < 0x030A0000:
        sys.exit(f"nemo-numa: error: {sys.executable} is older than 3.10. Remedy: use a newer Python. (code=no-python)")

    import importlib.util
    import json

    # This Python may have another release of nemo_numa, or none, so the package is loaded by its path.
    spec = importlib.util.spec_from_file_location("nemo_numa", os.path.join(os.path.dirname(folder), "__init__.py"))
    assert spec and spec.loader
    sys.modules["nemo_numa"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["nemo_numa"])

    from nemo_numa._rank.public import Options
    from nemo_numa._rank.start import python_main
    from nemo_numa._submit.interception import Interception

    request, arguments = json.loads(sys.argv[1]), sys.argv[2:]
    program = python_main.prepare(arguments, user_path, loaded)
    if program is None:  # The script can't be read or compiled. Python says why, and runs none of it.
        os.execv(sys.executable, [sys.executable, *arguments])
    Interception(Options(**request["options"]), request["delivery"]).run(program)


if __name__ == "__main__":
    main()
