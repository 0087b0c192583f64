"""What the tests of `nemo-numa site` share."""

import yaml

from tests.support.docs import examples
from tests.support.in_process import command

UNIT = "nemo-numa-monitor.service"


def site(*arguments):
    """The JSON of a command that must succeed."""
    result = command("site", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return result.json


def manifests(folder, *flags):
    """The namespace, the NetworkPolicy and the DaemonSet that `site kubernetes` writes."""
    site("kubernetes", folder, "--force", *flags)
    return list(yaml.safe_load_all((folder / "monitor.yaml").read_text()))


def documented(word):
    """The blocks of the operator's page that have this word, in order."""
    return [block for block in examples("operators/whole-cluster.md", "bash") if word in block]
