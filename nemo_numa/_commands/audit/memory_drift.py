"""Findings about memory: pages on the wrong node, policies that lead there, and nodes that are running out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nemo_numa._commands.audit.rank_home import Home
from nemo_numa._commands.audit.results import RankAudit
from nemo_numa._files.inputs import MIB
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.host.health import read_usage
from nemo_numa._rank.host.numa_maps import share_on
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.placement import MemoryPolicy, size_label

# An interpreter that binds itself has already touched some memory, wherever it happened to start.
_START_UP_BYTES = 16 * MIB
_LITTLE_ROOM = 0.1  # The share of the nodes' memory below which they count as filling.


def policy_drift(audit: RankAudit, home: Home) -> Iterator[Notice]:
    """Memory policies that will put new pages on the wrong node."""
    policies, pids = [], []
    for process in audit.processes:
        for policy in process.policies.values():
            if leads_away(policy, home):
                policies.append(str(policy))
                pids.append(str(process.pid))
    if policies:
        nodes = format_list(home.memory_nodes)
        cause = f"{audit.label} takes memory from outside node {nodes} ({some(policies)}): PID {some(pids)}"
        remedy = "remove the numactl or set_mempolicy call that sets this policy"
        if home.overrules:
            remedy = "bind the rank beside the GPU that it uses"
        yield Notice("policy-remote", cause, remedy)
    if home.had_policy and audit.main.policy and not audit.main.policy.nodes:
        cause = f"{audit.label} was given a memory policy, and now has {audit.main.policy}"
        yield Notice("policy-lost", cause, "remove the numactl or set_mempolicy call that resets the policy")


def leads_away(policy: MemoryPolicy, home: Home) -> bool:
    """For a rank on node 1, bind:0 and interleave:0-1 lead away. bind:0-1 doesn't: it takes the nearest node first."""
    if policy == home.kept_policy:
        return False
    if "interleave" in policy.name:
        return not policy.nodes <= home.memory_nodes
    return bool(policy.nodes) and policy.nodes.isdisjoint(home.memory_nodes)


def page_drift(audit: RankAudit, home: Home, min_local: float) -> Iterator[Notice]:
    """Each kind of memory is judged alone, so that a large heap can't hide the buffers that feed the GPU."""
    pages = {process.pid: process.pages for process in audit.processes if process.pages}
    kinds = {
        "private": {pid: each.private for pid, each in pages.items()},
        "pinned or shared": {pid: each.shared_alone for pid, each in pages.items()},
    }
    for kind, amounts in kinds.items():
        if remote := list(_remote_amounts(amounts, home, min_local)):
            cause = f"{audit.label} has {kind} memory outside node {format_list(home.memory_nodes)}: {some(remote)}"
            yield Notice("remote-pages", cause, "bind before the memory is filled, and check that the node has room")


def _remote_amounts(amounts: dict[int, Counter[int]], home: Home, min_local: float) -> Iterator[str]:
    kept = home.kept_policy
    expected_nodes = home.local_nodes | kept.nodes if kept and "interleave" in kept.name else home.local_nodes
    for pid, on_nodes in amounts.items():
        local = share_on(expected_nodes, on_nodes)
        if local is not None and local < min_local and (1 - local) * on_nodes.total() > _START_UP_BYTES:
            yield f"{1 - local:.0%} of {on_nodes.total() // MIB} MiB in PID {pid}"


def filling_nodes(ranks: Sequence[RankAudit], cpu_nodes: Sequence[int], tree: Tree) -> Iterator[Notice]:
    """Under a strict bind the kernel kills a rank whose nodes are full, however much room the others have."""
    confined: dict[frozenset[int], list[str]] = {}
    for rank in ranks:
        if rank.main.policy and rank.main.policy.name == "bind":
            confined.setdefault(rank.main.policy.nodes, []).append(rank.label)
    for nodes, labels in confined.items():
        usages = [read_usage(tree, node) for node in nodes]
        total, left = sum(usage.total for usage in usages), sum(usage.available for usage in usages)
        elsewhere = sum(read_usage(tree, node).available for node in cpu_nodes if node not in nodes)
        if elsewhere and left < _LITTLE_ROOM * total:
            cause = (
                f"node {format_list(nodes)} has {size_label(left)} of {size_label(total)} left. Once that is used up, "
                f"the kernel can kill {some(labels)}, although other nodes have {size_label(elsewhere)}"
            )
            remedy = "use less host memory, or the default memory=auto with no numactl --membind or srun --mem-bind"
            yield Notice("node-filling", cause, remedy)
