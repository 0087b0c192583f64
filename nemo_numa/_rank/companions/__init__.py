"""The two programs that a rank starts beside itself, and the command that starts one.

`ask_driver` lists the GPUs and ends. `restore_masks` runs only in a pod on Linux before 6.2.
"""
