"""`python -m nemo_numa`, the same as `nemo-numa`."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:  # A rank has no time to import typer.
        from nemo_numa import run

        run.main(sys.argv[2:])
    else:
        from nemo_numa._cli import app

        app.main()


if __name__ == "__main__":
    main()
