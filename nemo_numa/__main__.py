"""`python -m nemo_numa`, the same as `nemo-numa`."""

from nemo_numa._cli.app import main

if __name__ == "__main__":
    main()
