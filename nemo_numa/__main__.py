"""`python -m nemo_numa`, the same as `nemo-numa`."""

import os
import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:  # A rank has no time to import typer.
        from nemo_numa import run

        run.main(sys.argv[2:])
        return

    from nemo_numa._processes.signals import on_stop_signal

    with on_stop_signal(os._exit):  # Inside an import, KeyboardInterrupt may be swallowed or turned into another error.
        from nemo_numa._cli import app

        program = app.build_app(sys.argv[1:])
    app.execute(program, sys.argv[1:])


if __name__ == "__main__":
    main()
