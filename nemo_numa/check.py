"""`python -m nemo_numa.check`: will binding work here, for every rank?"""

import sys

if __name__ == "__main__":
    from nemo_numa._cli import app

    app.main(["check", *sys.argv[1:]])
