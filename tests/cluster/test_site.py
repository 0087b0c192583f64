"""What `nemo-numa site kubernetes` writes, on the real API server. It is here to share that server."""

import pytest

from nemo_numa._cluster.names import DAEMON_SET
from tests.commands.site.support import documented, site
from tests.support.docs import run_shell

NAME = "nemo-numa-monitor"
# No controller runs, so nothing would empty the namespace that kubectl waits for.
KUBECTL = 'kubectl() { command kubectl "$@" --wait=false; }\n'


def test_the_pages_way_from_watching_to_everywhere_and_back(plane, tmp_path):
    arguments = []
    for block in documented("kubectl"):
        run_shell(KUBECTL + block, tmp_path, {"IMAGE": "example.com/monitor:2"})
        found = plane.api.get(DAEMON_SET, NAME, NAME)
        arguments.append(found and found["spec"]["template"]["spec"]["containers"][0]["args"][1:])
    assert arguments == [[], ["--bind", "--namespace=trial"], ["--bind"], None]


@pytest.mark.parametrize("driver", ["nvidia", "nvidia-nri", "amd"])
def test_the_printed_steps_install_and_remove_every_object(plane, tmp_path, driver):
    printed = site("kubernetes", tmp_path / "it's here", f"--driver={driver}")
    commands = [line for step in printed["steps"] + printed["undo"] for line in step["commands"]]
    install, remove = (line for line in commands if "monitor.yaml" in line)
    assert run_shell(f"{install} --validate=strict --warnings-as-errors", tmp_path).count(" created\n") == 3
    assert run_shell(KUBECTL + remove, tmp_path).count(" deleted") == 3
