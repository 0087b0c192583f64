"""Holding `fit` to an answer of the kubelet."""

import re

from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.fit.verdict import judge
from nemo_numa._cluster.model.nodes import read_inventory
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.model.workload import read_pod
from nemo_numa._cluster.names import Scheduler
from tests.cluster.support.objects import pod
from tests.kubelet.support.exporter import topology_object
from tests.kubelet.support.pods import pod_spec
from tests.kubelet.support.verdicts import ADMITTED, SPANS_WITH_LITTLE_MEMORY


def fit_of(case):
    scene = case.scene
    topology = topology_object(scene.policy, scene.scope, scene.allocatable, scene.free)
    (node,) = read_inventory([as_object(topology, "test")], Scheduler.NUMA).nodes
    workload = read_pod(as_object(pod(scheduler="default-scheduler", **pod_spec(case.pod)), "test"))
    too_full = any(node.free(name) < need for name, need in workload.requests.items())
    return judge(workload, node, Scheduler.NUMA), too_full


def agrees(case):
    """On whether the pod is admitted, on the reason if not, and on its zones if it `fits`."""
    found, too_full = fit_of(case)
    if too_full:  # No scheduler would send it, so the kubelet's reason is of no account.
        return not found.verdict.runs and case.answer != ADMITTED
    if found.verdict is Verdict.FITS:
        zones = re.search(r" in (node-[^;]+);", found.reason)[1]
        return (case.answer, zones) == (ADMITTED, "+".join(f"node-{zone}" for zone in case.zones))
    foretold = re.search(r"TopologyAffinityError|UnexpectedAdmissionError", found.reason)
    return case.answer == (foretold[0] if foretold else ADMITTED)


def hidden_cause(case):
    """What may decide this case, and no topology object shows. docs/kubernetes/fit.md states each as a limit."""
    scene = case.scene
    if any("i:" in resident for resident in scene.residents):
        return "an init container's GPUs"
    if scene.policy == "best-effort" and SPANS_WITH_LITTLE_MEMORY in scene.residents:
        return "memory that spans zones"
    if scene.residents and case.answer in ("OutOfcpu", "OutOfmemory"):
        return "shared CPUs and memory"
    return None


def disagreements(cases):
    return [(case, fit_of(case)[0].reason) for case in cases if not (agrees(case) or hidden_cause(case))]
