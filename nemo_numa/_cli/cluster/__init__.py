"""`nemo-numa cluster`: the group of Kubernetes commands."""

from nemo_numa._cli.cluster import claim, fit, images, lab
from nemo_numa._cli.cluster.checks import doctor, verify
from nemo_numa._cli.cluster.setup import install, render, uninstall
from nemo_numa._cli.groups import command_group

_HELP = """Get NUMA-aligned pods from Kubernetes.

\b
Example:
  nemo-numa cluster fit --gpus 4 --cpu 32 --memory 256Gi
"""

cluster = command_group(_HELP, render, install, uninstall, doctor, verify, images.images, fit.fit, claim.claim)
cluster.add_typer(lab.lab, name="lab")
