"""Machines built in memory, and short ways to plan them."""

import pytest

from nemo_numa._commands.plan.plan import make_plan
from nemo_numa._commands.plan.request import Request, answer
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.idsets import format_list, parse_list
from nemo_numa._rank.machine import Gpu, Limits, Location, Machine, Node, Port
from nemo_numa._rank.options import resolve
from tests.support.machines import GIB


def gpu(bus, node, path=(), **location):
    return Gpu(Location(f"0000:{bus:02x}:00.0", node, path=tuple(path), **location))


def port(name, bus, node, path=(), number=1, **details):
    details = {"kind": "infiniband", "state": "ACTIVE", "rate": 400.0, **details}
    return Port(name, number, Location(f"0000:{bus:02x}:00.0", node, path=tuple(path)), **details)


def machine(gpu_nodes=(0, 0, 1, 1), nodes=2, cores=4, nodes_per_socket=1, cores_per_cache=2, **fields):
    """Two threads a core, numbered as on x86: by default node 0 has CPUs 0-3,8-11."""
    total = nodes * cores

    def groups(size):
        firsts = (range(start, min(start + size, total)) for start in range(0, total, size))
        return tuple(frozenset(cpu for core in first for cpu in (core, core + total)) for first in firsts)

    defaults = {
        "gpus": tuple(gpu(0x10 + index, node) for index, node in enumerate(gpu_nodes)),
        "cores": groups(1),
        "caches": groups(cores_per_cache),
        "sockets": groups(cores * nodes_per_socket),
    }
    return Machine({number: Node(cpus, 64 * GIB) for number, cpus in enumerate(groups(cores))}, **defaults | fields)


def cpuset(cpus, mask=None, **limits):
    return Limits(parse_list(mask or cpus), parse_list(cpus), **limits)


def settings(**options):
    return resolve(options, {})


def plan(host, ranks=None, **options):
    return make_plan(host, settings(**options), ranks)


def plan_file(path, ranks=None, visible_devices=None, allowed_cpus=None, **options):
    return answer(Request(str(path), options, ranks, visible_devices, allowed_cpus), {})[0]


def cpus_of(result):
    return [rank.cpus and format_list(rank.cpus) for rank in result.ranks]


def nodes_of(result):
    return [rank.numa for rank in result.ranks]


def memory_of(result):
    return [str(rank.memory) for rank in result.ranks]


def nics_of(result):
    return [",".join(nic.name for nic in rank.nics) for rank in result.ranks]


def distances_of(result):
    return [",".join(sorted({nic.distance for nic in rank.nics})) for rank in result.ranks]


def codes_of(result):
    return sorted({warning.code for warning in result.warnings})


def refusal(function, *arguments, **options):
    with pytest.raises(NumaError) as caught:
        function(*arguments, **options)
    return caught.value
