"""The program in `cluster verify`'s pods. It prints what its container sees as JSON, and needs no privilege."""

import json
import sys

from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.gpus.nvml import query_gpus
from nemo_numa._rank.host.devices import read_location, scan_gpus
from nemo_numa._rank.host.nodes import read_nodes
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.options import Settings
from nemo_numa._rank.plan.locality import Locality

TAG = "[nemo_numa] probe "
_DRIVER_TIMEOUT = 30


def _own_addresses(tree: Tree) -> list[str | None]:
    if "kfd" not in tree.names("/dev"):
        return [gpu.location.address for gpu in query_gpus(_DRIVER_TIMEOUT)]
    # AMD's device plugin gives a container just the render nodes of its GPUs.
    links = [tree.link(f"/sys/class/drm/renderD{minor}/device") for minor in tree.numbered("/dev/dri", "renderD")]
    return [link.rpartition("/")[2] for link in links if link]


def look(tree: Tree, with_driver: bool) -> dict[str, object]:
    """The NUMA nodes of the container's CPUs and memory, and of some GPUs.

    With `with_driver` those are the GPUs that the container was given. Otherwise they are all of the host's GPUs.
    """
    nodes = read_nodes(tree)
    locality = Locality(Machine(nodes), Settings())
    if with_driver:
        places = [read_location(tree, address) for address in _own_addresses(tree)]
    else:
        places = [gpu.location for gpu in scan_gpus(tree)]
    status = dict(line.partition(":")[::2] for line in (tree.value("/proc/self/status", str) or "").splitlines())
    cpus = parse_list(status.get("Cpus_allowed_list", ""))
    return {
        "gpus": {place.address: locality.find(place) for place in places},
        "cpu_nodes": [number for number, node in nodes.items() if cpus & (node.cpus or frozenset())],
        "memory_nodes": sorted(parse_list(status.get("Mems_allowed_list", ""))),
    }


def main() -> None:
    root, scope = sys.argv[1:]
    try:
        print(TAG + json.dumps(look(Tree(root), scope == "own")))
    except NumaError as error:
        sys.exit(str(error))
