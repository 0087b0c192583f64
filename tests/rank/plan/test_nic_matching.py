"""The matching against brute force, and its independence of names and order."""

from collections import Counter
from dataclasses import replace
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from nemo_numa._rank.plan.nic_matching import CostTable, match_nics, nic_distance
from tests.rank.plan.models import gpu, machine, plan, port

cost_tables = st.integers(1, 4).flatmap(
    lambda nics: st.lists(
        st.lists(st.sampled_from([1, 3, 100, 200, 1000]), min_size=nics, max_size=nics), min_size=1, max_size=5
    )
)
# A node, and a path of up to a host bridge, a root port and a switch on it.
places = st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 1), st.sampled_from([0, 1, 3]))


def busiest(nics):
    return max(Counter(nics).values())


def closest(row):
    return [nic for nic, cost in enumerate(row) if cost == min(row)]


@settings(max_examples=400)
@given(cost_tables)
def test_nearest_has_the_least_load_within_the_closest_tier(costs):
    chosen, tiers = match_nics(costs, spread=False), [closest(row) for row in costs]
    assert all(own and set(own) <= set(tier) for own, tier in zip(chosen, tiers, strict=True))
    assert busiest(nic for own in chosen for nic in own) == min(map(busiest, product(*tiers)))
    assert set().union(*chosen) == set().union(*tiers)


@settings(max_examples=400)
@given(cost_tables)
def test_spread_has_the_least_load_and_then_the_least_distance(costs):
    chosen = match_nics(costs, spread=True)
    distance = sum(max(row[nic] for nic in own) for row, own in zip(costs, chosen, strict=True))
    best = min(
        (busiest(nics), sum(row[nic] for row, nic in zip(costs, nics, strict=True)))
        for nics in product(range(len(costs[0])), repeat=len(costs))
    )
    assert (busiest(nic for own in chosen for nic in own), distance) == best


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from([1, 200]), min_size=6, max_size=6), min_size=1, max_size=3))
def test_spare_nics_are_shared_as_evenly_as_can_be(costs):
    tiers = [closest(row) for row in costs]
    takers = [owners for nic in range(6) if (owners := [gpu for gpu, tier in enumerate(tiers) if nic in tier])]
    shares = [sorted(Counter(owners).values()) for owners in product(*takers) if len(set(owners)) == len(costs)]
    if shares:  # No GPU has to share.
        assert sorted(map(len, match_nics(costs, spread=False))) == max(shares)


def located(bus, place):
    node, bridge, switch, depth = place
    path = (f"bridge {node}{bridge}", f"root port {switch}", f"switch {switch}", f"port {bus}")
    return bus, node, path[: depth + (depth == 3)]


@given(st.lists(st.tuples(st.sampled_from([0, 1, None]), st.text("ab", max_size=4)), min_size=2, max_size=12))
def test_the_table_has_each_pairs_cost(devices):
    gpus = [gpu(1, *device) for device in devices[::2]]
    ports = [port("a", 2, *device) for device in devices[1::2]]
    host = machine(gpus=tuple(gpus))
    table = CostTable(host, ports, [each.location.node for each in ports])
    for each in gpus:
        node = each.location.node
        assert table.row(each, node) == [nic_distance(host, each, node, nic, nic.location.node)[0] for nic in ports]


@given(st.lists(places, min_size=2, max_size=5), st.lists(places, min_size=1, max_size=6), st.data())
def test_names_and_listing_order_change_nothing(gpu_places, nic_places, data):
    gpus = [gpu(*located(bus, place)) for bus, place in enumerate(gpu_places)]
    ports = [port(f"mlx5_{bus}", *located(bus, place)) for bus, place in enumerate(nic_places, 8)]
    names = data.draw(st.permutations([each.name for each in ports]))
    renamed = [replace(each, name=name) for each, name in zip(ports, names, strict=True)]
    shuffled = machine(gpus=tuple(data.draw(st.permutations(gpus))), ports=tuple(data.draw(st.permutations(renamed))))
    for policy in ("nearest", "spread"):
        first, second = (
            {rank.gpu_pci: [nic.pci for nic in rank.nics] for rank in plan(host, nic=policy).ranks}
            for host in (machine(gpus=tuple(gpus), ports=tuple(ports)), shuffled)
        )
        assert first == second
