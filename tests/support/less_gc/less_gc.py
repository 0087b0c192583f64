"""Makes Python's collector of reference cycles run rarely. scripts/test and `Image` copy this into site-packages.

A process that imports torch and then ends spends a fifth of its time in that collector, mostly as it exits. The tests
start hundreds of such processes. Objects outside cycles are freed as usual, and exit handlers run as usual.
"""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
