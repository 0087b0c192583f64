"""Warnings about settings from elsewhere that undo a binding, or that don't fit it."""

from collections.abc import Mapping

from .errors import Notice, counted

_PINS_MAIN = "makes OpenMP pin the main thread to one core when torch is imported, and workers inherit that"
# A variable that moves threads, the values that make it harmless, and what it does otherwise.
_MOVES_THREADS: tuple[tuple[str, set[str], str], ...] = (
    ("OMP_PROC_BIND", {"false"}, _PINS_MAIN),
    ("OMP_PLACES", set(), _PINS_MAIN),
    ("GOMP_CPU_AFFINITY", set(), "pins the OpenMP threads of every rank to the same CPUs"),
    ("KMP_AFFINITY", {"none", "disabled", "verbose", "noverbose", "warnings", "nowarnings"}, _PINS_MAIN),
    ("NCCL_IGNORE_CPU_AFFINITY", {"0"}, "lets NCCL's threads leave the rank's CPUs"),
    ("HSA_OVERRIDE_CPU_AFFINITY_DEBUG", {"0"}, "lets ROCm's threads leave the rank's CPUs"),
)
# A variable that switches on a framework's own binding, and that framework.
_OTHER_BINDERS = {
    "SGLANG_SET_CPU_AFFINITY": "SGLang",
    "SGLANG_AUTO_NUMA_BIND": "SGLang",
    "TLLM_NUMA_AWARE_WORKER_AFFINITY": "TensorRT-LLM",
    "AMD_CPU_AFFINITY": "AMD's HIP runtime",
    "ACCELERATE_CPU_AFFINITY": "Accelerate",
}
_SWITCHED_OFF = ("", "0", "false", "f", "no", "n", "off")

CPUSET_CURES = "make the pod Guaranteed with whole CPUs, or use Linux 6.2 or later"


def hazards(
    environ: Mapping[str, str], cpus: frozenset[int] | None = None, inherited_policy: str | None = None
) -> list[Notice]:
    """The warnings for a rank that has the variables `environ`, and is bound to `cpus`.

    `inherited_policy` is the label of a memory policy that the rank's binding replaces, such as "interleave:0-1".
    """
    notices = []
    for variable, harmless, effect in _MOVES_THREADS:
        value = environ.get(variable, "").strip()
        if value and not set(value.lower().split(",")) <= harmless:
            notices.append(Notice("environment", f"{variable}={value} {effect}", f"unset {variable}"))

    for variable, framework in _OTHER_BINDERS.items():
        value = environ.get(variable, "").strip()
        if value.lower() not in _SWITCHED_OFF:
            cause = f"two binders are at work: {variable}={value} lets {framework} replace the CPUs that nemo_numa sets"
            # Not "unset": some of these bind by default.
            notices.append(Notice("two-binders", cause, f"set {variable}=0, or run this job without nemo_numa"))

    if inherited_policy not in (None, "none"):
        cause = (
            f"two binders are at work: something that started the rank, such as numactl or srun --mem-bind, set the "
            f"memory policy {inherited_policy}, and nemo_numa replaces that policy"
        )
        notices.append(Notice("two-binders", cause, "remove the other binder, or keep its policy with memory=none"))

    threads = environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if cpus and threads.isdecimal() and len(threads) < 10 and int(threads) > len(cpus):
        cause = f"OMP_NUM_THREADS={threads} is more threads than the rank's {counted(len(cpus), 'CPU')}"
        notices.append(Notice("too-many-threads", cause, f"set OMP_NUM_THREADS to {len(cpus)} or less"))
    return notices
