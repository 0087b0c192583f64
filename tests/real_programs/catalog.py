"""The programs in programs/, each with the line that a user would type."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    """`line` is what gets wrapped. `before` is what stands in front of the wrapper, such as a launcher.

    The names in braces are those of `Node.gpu_words`.
    """

    line: str
    before: str = ""
    packages: tuple = ("torch",)
    least_gpus: int = 1
    listens: bool = False  # It opens ports, so it needs a network of its own.
    exit_status: int = 0
    # The deliveries and the site's switch all start the same code, so a few programs in each way are enough.
    ways: tuple = ("carried",)


TWO_RANKS = "--nproc-per-node 2 --master-addr 127.0.0.1"
INSTALLED, BY_THE_SITE = ("installed",), ("site",)
SEVERAL_RANKS = {"least_gpus": 2, "listens": True}

PROGRAMS = {
    "plain-torch": Program("python plain_torch.py", packages=("torch", "threadpoolctl")),
    "allocators": Program("python allocators.py", ways=INSTALLED),
    "exports-a-rank": Program("python exports_a_rank.py", exit_status=3),
    "spawned-ddp": Program("python spawned_ddp.py", listens=True),
    "torchrun-ddp-and-fsdp": Program(
        f"torchrun {TWO_RANKS} ddp_and_fsdp.py",
        before="CUDA_VISIBLE_DEVICES={first_name},{last_name}",
        ways=("installed", "site"),
        **SEVERAL_RANKS,
    ),
    "wrapped-after-torchrun": Program(
        "python rank_with_a_worker.py", before=f"torchrun {TWO_RANKS} --no-python", **SEVERAL_RANKS
    ),
    "hugging-face": Program("python hugging_face.py", packages=("transformers", "accelerate"), ways=INSTALLED),
    "accelerate-launch": Program(
        "accelerate launch --multi_gpu --num_processes 2 --gpu_ids {last_name},{first_name} accelerate_ranks.py",
        packages=("accelerate",),
        **SEVERAL_RANKS,
    ),
    "lightning": Program("python lightning_fit.py", packages=("lightning",), listens=True, ways=INSTALLED),
    "gevent": Program("python under_gevent.py", packages=("torch", "gevent")),
    "jax-alone": Program("python jax_alone.py", packages=("jax", "jax_plugins"), ways=BY_THE_SITE),
    "jax-ranks": Program(
        "bash jax_ranks.sh {first_half} {second_half}",
        packages=("jax", "jax_plugins"),
        ways=INSTALLED,
        **SEVERAL_RANKS,
    ),
    "bindings": Program("python bindings.py alone {last}", packages=("cuda.bindings",)),
    "bindings-sweep": Program("bash sweep.sh {all_names}", packages=("cuda.bindings",), ways=("carried", "installed")),
}
