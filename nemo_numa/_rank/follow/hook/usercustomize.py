"""A second way in, for a job that puts a folder with its own sitecustomize.py before ours on PYTHONPATH.

Python imports this module after sitecustomize, except in a virtual environment. If our sitecustomize.py has run, this
folder is off the search path by now, and this file is never found.
"""

import os

_path = os.path.join(os.path.dirname(__file__), "sitecustomize.py")
exec(compile(globals()["__loader__"].get_data(_path), _path, "exec"))  # The loader can also read from a zip.
