"""How far each NIC is from each GPU, and the matching of GPUs to NICs that follows from those distances.

In the matching, GPUs and NICs are only numbers, and `costs[gpu][nic]` is their distance. A GPU's tier is the set of
NICs that are nearest to it.

On most hosts, two GPUs either have the same tier or no NIC in common. Each tier is then dealt out among its GPUs. If
GPUs 0 and 1 share a switch with NICs 0 and 1, GPU 0 gets NIC 0 and GPU 1 gets NIC 1.

Where tiers overlap, taking NICs in turn can go wrong. Say that GPU 0's tier is NICs 0 and 1, and GPU 1's tier is only
NIC 0. If GPU 0 takes NIC 0, both GPUs share that NIC while NIC 1 is idle. So `_match_by_flow` chooses for all GPUs at
once, as an assignment of least cost.
"""

from collections import Counter

from ..machine import Gpu, Machine, Port

# The cost of each of nvidia-smi's distances. The gaps leave room to add the depth of a switch, or the distance between
# two nodes. One path between nodes costs more than all the paths within nodes together. A distance is
# unknown only in a pasted table whose driver prints SYS for near NICs too.
_COSTS = {"PIX": 0, "PXB": 20, "PHB": 100, "NODE": 200, "unknown": 50_000, "SYS": 100_000}
_UNKNOWN_DISTANCE = 255  # Farther than any node that the firmware knows.
_FULL = float("inf")  # The price of a NIC that may take no more GPUs.

Tier = tuple[int, ...]


def nic_distance(
    machine: Machine, gpu: Gpu, gpu_node: int | None, port: Port, port_node: int | None
) -> tuple[int, str]:
    """The cost of the path between a GPU and a port, and the name that nvidia-smi gives to such a path."""
    if gpu.nic_distances and (label := gpu.nic_distances.get(port.name)):
        return _COSTS[label], label
    gpu_path, port_path = gpu.location.path, port.location.path
    shared = 0
    for gpu_bridge, port_bridge in zip(gpu_path, port_path, strict=False):
        if gpu_bridge != port_bridge:
            break
        shared += 1
    cost, name = _by_bridges(machine, gpu_node, port_node, shared, len(gpu_path))
    under_one_switch = max(len(gpu_path), len(port_path)) - shared <= 1
    return cost, "PIX" if name == "PXB" and under_one_switch else name


def _by_bridges(
    machine: Machine, gpu_node: int | None, port_node: int | None, shared: int, depth: int
) -> tuple[int, str]:
    """Of the `depth` bridges above the GPU, the first `shared` are above the port too.

    The first bridge is the host bridge and the second is a root port, so sharing two or more means sharing a switch.
    """
    if gpu_node is not None and port_node is not None and gpu_node != port_node:
        # Nodes outrank bridges, since a virtual machine may put the devices of every node on one host bridge.
        return _COSTS["SYS"] + machine.distance(gpu_node, port_node), "SYS"
    if shared > 1:
        return depth - shared, "PXB"
    if gpu_node is not None and port_node is not None:
        name = "PHB" if shared else "NODE"
        return _COSTS[name], name
    if shared:
        return _COSTS["NODE"] + 1, "PHB"  # Just after any port that is known to be on the GPU's node.
    return _COSTS["SYS"] + _UNKNOWN_DISTANCE, "SYS"


class CostTable:
    """Each GPU's cost to every port: the same costs as `nic_distance` gives, without a call for every pair.

    A GPU's row of costs starts out with what the nodes alone imply. Each bridge on the path down to the GPU then
    lowers the cost of the ports below that bridge. GPUs whose paths begin alike reuse each other's rows.
    """

    def __init__(self, machine: Machine, ports: list[Port], port_nodes: list[int | None]) -> None:
        self._machine, self._ports, self._port_nodes = machine, ports, port_nodes
        self._ports_below: dict[tuple[str, ...], list[int]] = {}
        for place, port in enumerate(ports):
            for shared in range(len(port.location.path) + 1):
                self._ports_below.setdefault(port.location.path[:shared], []).append(place)
        self._rows: dict[object, list[int]] = {}

    def row(self, gpu: Gpu, node: int | None) -> list[int]:
        if gpu.nic_distances:
            ports = zip(self._ports, self._port_nodes, strict=True)
            return [nic_distance(self._machine, gpu, node, *port)[0] for port in ports]
        path, row = gpu.location.path, [0] * len(self._ports)
        for shared in range(len(path) + 1):
            below = self._ports_below.get(path[:shared])
            if not below:
                break
            key = (node, len(path), path[:shared])
            if key not in self._rows:
                self._rows[key] = self._with_costs_for(row, below, node, shared, len(path))
            row = self._rows[key]
        return row

    def _with_costs_for(self, row: list[int], ports: list[int], node: int | None, shared: int, depth: int) -> list[int]:
        row, by_node = row.copy(), {}
        for place in ports:
            port_node = self._port_nodes[place]
            if port_node not in by_node:
                by_node[port_node] = _by_bridges(self._machine, node, port_node, shared, depth)[0]
            row[place] = by_node[port_node]
        return row


def tier_of(row: list[int]) -> Tier:
    """The NICs with the least cost in a GPU's row. list.index finds them many times faster than a loop would."""
    least, tier = min(row), [-1]
    for _ in range(row.count(least)):
        tier.append(row.index(least, tier[-1] + 1))
    return tuple(tier[1:])


def match_nics(costs: list[list[int]], spread: bool) -> list[list[int]]:
    """Each GPU's NICs. With `spread`, no NIC takes more than an even share of the GPUs, however near it is.

    With four GPUs beside NIC 0 and none beside NIC 1, all four get NIC 0. With `spread`, two of them get NIC 1.
    """
    gpus, nics = len(costs), len(costs[0])
    capacity = (gpus + nics - 1) // nics if spread else gpus
    gpus_by_row: dict[tuple[int, ...], list[int]] = {}
    for gpu, row in enumerate(costs):
        gpus_by_row.setdefault(tuple(row), []).append(gpu)
    closest: list[Tier] = [()] * gpus
    gpus_by_tier: dict[Tier, list[int]] = {}
    for group in gpus_by_row.values():
        tier = tier_of(costs[group[0]])
        gpus_by_tier.setdefault(tier, []).extend(group)
        for gpu in group:
            closest[gpu] = tier

    tiers_overlap = sum(map(len, gpus_by_tier)) > len(set().union(*gpus_by_tier))
    needs_far_nics = any(len(group) > capacity * len(tier) for tier, group in gpus_by_tier.items())
    if not (tiers_overlap or needs_far_nics):
        chosen = _deal(gpus_by_tier, gpus)
    else:
        chosen = _match_by_flow(costs, closest, capacity)
    for group in gpus_by_row.values():
        _keep_neighbours_together(chosen, group, closest[group[0]])
    return [sorted(own) for own in chosen]


def _deal(gpus_by_tier: dict[Tier, list[int]], gpus: int) -> list[list[int]]:
    """Deal out each tier in turns, until every GPU has a NIC and every NIC has a GPU."""
    chosen: list[list[int]] = [[] for _ in range(gpus)]
    for tier, group in gpus_by_tier.items():
        group.sort()
        for turn in range(max(len(tier), len(group))):
            chosen[group[turn % len(group)]].append(tier[turn % len(tier)])
    return chosen


def _keep_neighbours_together(chosen: list[list[int]], group: list[int], tier: Tier) -> None:
    """Reorder the NICs among GPUs that have the same costs, which keeps the ports of one card together.

    Dealing gives two such GPUs the NICs (0, 2) and (1, 3). This makes that (0, 1) and (2, 3).
    """
    pool = sorted(nic for gpu in group for nic in chosen[gpu])
    one_each = len(pool) == len(group)
    if one_each or len(set(pool).intersection(tier)) == len(pool):
        for gpu in group:
            count = len(chosen[gpu])
            chosen[gpu], pool = pool[:count], pool[count:]


def _match_by_flow(costs: list[list[int]], closest: list[Tier], capacity: int) -> list[list[int]]:
    """Choose the first NIC of every GPU at once, and then share out the spare NICs.

    The first try keeps each GPU within its tier. If that puts more than `capacity` GPUs on a NIC, far NICs count too.
    """
    gpus, nics = len(costs), len(costs[0])
    first = _assign([dict.fromkeys(tier, 0) for tier in closest], nics, capacity=gpus)
    if max(Counter(first).values()) > capacity:
        scale = gpus * gpus  # One step of distance outweighs any evenness below the busiest NIC's load.
        first = _assign([{nic: cost * scale for nic, cost in enumerate(row)} for row in costs], nics, capacity)
    return _with_spare_nics(first, closest, nics)


def _with_spare_nics(first: list[int], closest: list[Tier], nics: int) -> list[list[int]]:
    """The GPUs that have a close NIC to themselves pool it with the spare ones, and share the pool out evenly."""
    chosen = [[nic] for nic in first]
    load = Counter(first)
    alone = [gpu for gpu, nic in enumerate(first) if load[nic] == 1 and nic in closest[gpu]]
    kept = set(first).difference(first[gpu] for gpu in alone)
    takers: dict[int, dict[int, int]] = {}
    for gpu in alone:
        for nic in set(closest[gpu]) - kept:
            takers.setdefault(nic, {})[gpu] = 0
    if len(takers) > len(alone):
        for gpu in alone:
            chosen[gpu] = []
        pool = sorted(takers)
        owners = _assign([takers[nic] for nic in pool], len(first), capacity=nics)
        for nic, gpu in zip(pool, owners, strict=True):
            chosen[gpu].append(nic)
    return chosen


def _assign(rows: list[dict[int, int]], columns: int, capacity: int) -> list[int]:
    """Give each row one of its columns, at the least total cost. `rows[row][column]` is the cost of that choice.

    A column also charges for its load: nothing for its first row, 1 for its second, 2 for its third, and so on.

    This is a min-cost flow by shortest augmenting paths. The rising charge spreads rows as evenly as their
    choices allow, which also makes the busiest column's load the least possible.
    """
    choice: list[int] = []
    holders: list[list[int]] = [[] for _ in range(columns)]
    price = [0.0] * columns  # Potentials, which keep every step of the search non-negative.

    def entry_fee(column: int) -> float:
        load = len(holders[column])
        return load - price[column] if load < capacity else _FULL

    for row, options in enumerate(rows):
        # Dijkstra's search for the cheapest way in: the row takes a column, whose holder may move on to another.
        frontier = {column: cost + price[column] for column, cost in options.items()}
        mover = dict.fromkeys(options, row)
        settled: dict[int, float] = {}
        best, end = _FULL, -1
        while frontier and (reach := min(frontier.values())) < best:
            column = min((tied for tied, cost in frontier.items() if cost == reach), key=entry_fee)
            settled[column] = frontier.pop(column)
            if reach + entry_fee(column) < best:
                best, end = reach + entry_fee(column), column
            if reach >= best:
                continue
            for holder in holders[column]:
                base = reach - rows[holder][column] - price[column]
                for other, cost in rows[holder].items():
                    if other not in settled and base + cost + price[other] < frontier.get(other, _FULL):
                        frontier[other], mover[other] = base + cost + price[other], holder
        for column, reach in settled.items():
            price[column] += best - reach
        # Walk that way back from its end, moving each row on it.
        choice.append(-1)
        while end >= 0:
            moved = mover[end]
            holders[end].append(moved)
            choice[moved], end = end, choice[moved]
            if end >= 0:
                holders[end].remove(moved)
    return choice
