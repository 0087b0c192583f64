"""The two programs that a rank starts beside itself. `interpreter` runs them.

`ask_driver` lists the GPUs and ends. `restore_masks` runs only in a pod on Linux before 6.2.
"""
