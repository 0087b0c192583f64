"""The policies mean what they mean in torchrun: torch's own code is run on the same sysfs tree."""

import os
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nemo_numa._rank.idsets import format_list
from tests.rank.plan.models import plan_file
from tests.support.machines import Sysfs


@pytest.mark.slow
def test_every_policy_agrees_with_torch():
    from torch.numa import binding

    agreed = dict.fromkeys(binding.AffinityMode, 0)

    @settings(max_examples=30)
    @given(st.data())
    def compare(data):
        nodes, cores, threads = (data.draw(st.sampled_from(each)) for each in ([4, 2, 1], [5, 4, 3], [2, 1]))
        gpu_nodes = data.draw(st.lists(st.integers(0, nodes - 1), min_size=2, max_size=6))
        cpus = set(range(nodes * cores * threads))
        allowed = cpus - data.draw(st.sets(st.sampled_from(sorted(cpus)), max_size=len(cpus) // 3))
        per_socket, per_cache = data.draw(st.integers(1, 2)), data.draw(st.integers(1, 3))
        with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
            sysfs = Sysfs(root)
            for node in range(nodes):
                own = [range(core, len(cpus), nodes * cores) for core in range(node, nodes * cores, nodes)]
                sysfs.node(node, own, socket=node // per_socket, cores_per_cache=per_cache)
            sysfs.write("/sys/devices/system/node/possible", f"0-{nodes - 1}")
            for bus, node in enumerate(gpu_nodes):
                sysfs.gpu(f"0000:{bus:02x}:00.0", node)
            show_torch(patch, binding, root, len(gpu_nodes), allowed)
            for mode in binding.AffinityMode:
                options = binding.NumaOptions(affinity_mode=mode)
                try:
                    theirs = [
                        binding._get_logical_cpus_to_bind_to(gpu_index=index, numa_options=options)
                        for index in range(len(gpu_nodes))
                    ]
                except (RuntimeError, ValueError, ZeroDivisionError):
                    continue
                if all(theirs):
                    ours = plan_file(root, allowed_cpus=format_list(allowed), cpus=mode.value)
                    assert [rank.cpus for rank in ours.ranks] == theirs
                    agreed[mode] += 1

    compare()
    assert min(agreed.values()) >= 10


def show_torch(patch, binding, root, gpus, allowed):
    """Make torch's module see the tree, the mask, and one GPU on each of the first buses."""
    cuda = SimpleNamespace(
        device_count=lambda: gpus,
        get_device_properties=lambda index: SimpleNamespace(pci_domain_id=0, pci_bus_id=index, pci_device_id=0),
    )
    system = SimpleNamespace(
        path=os.path, listdir=lambda path: os.listdir(root + path), sched_getaffinity=lambda _: allowed
    )
    patch.setattr(binding, "torch", SimpleNamespace(cuda=cuda))
    patch.setattr(binding, "os", system)
    patch.setattr(binding, "open", lambda path: open(root + path), raising=False)  # noqa: SIM115
