"""`nemo-numa cluster claim`: print a ResourceClaimTemplate for GPUs and their nearest NICs."""

import re
from typing import Annotated

import typer

from nemo_numa._captures.reader import read_topology
from nemo_numa._cli.cluster.options import progress, warn, with_target
from nemo_numa._cli.output import JsonFlag, print_json
from nemo_numa._cluster.connection import ClusterTarget
from nemo_numa._cluster.dra.template import TemplateOptions, write_template
from nemo_numa._cluster.fit.object_source import open_source
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._notices import warnings_as_causes
from nemo_numa._rank.errors import InputError

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


@with_target
def claim(
    gpus: Annotated[int, typer.Option(min=1, metavar="N", help="GPUs for one pod.")],
    name: Annotated[str | None, typer.Option(help="The template's name. Default: gpus-N.")] = None,
    saved: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="FILE", help="Saved slices and classes, in place of the cluster. Repeatable."),
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The node whose devices to read. Default: the first with enough GPUs."),
    ] = None,
    topology: Annotated[
        str | None, typer.Option(metavar="FILE", help="A capture of that node, for slices that don't say what is near.")
    ] = None,
    first_gpu: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="With --topology: the number of the first GPU to claim.")
    ] = None,
    gpu_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="The GPUs' DeviceClass. Default: NVIDIA's or AMD's.")
    ] = None,
    nic_class: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The NICs' DeviceClass. Default: the one with the most RDMA devices."),
    ] = None,
    *,
    target: ClusterTarget,
    as_json: JsonFlag = False,
) -> None:
    """Print a ResourceClaimTemplate for GPUs and their nearest NICs.

    \b
    Example:
      nemo-numa cluster claim --gpus 4 | kubectl apply -f -
    """
    name = name or f"gpus-{gpus}"
    if len(name) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise InputError("invalid-option", f"--name {name[:80]!r} is not valid", "use lower-case letters, digits and -")
    if first_gpu is not None and topology is None:
        raise InputError("invalid-option", "--first-gpu counts the GPUs of a capture", "add --topology")
    machine = None if topology is None else read_topology(topology).machine
    options = TemplateOptions(gpus, name, node, gpu_class, nic_class, machine, first_gpu)
    generated = write_template(open_source(saved or target).catalog(), options)
    if as_json:
        result = {"template": generated.template, "node": generated.node, "paired_by": generated.paired_by}
        print_json({**result, **warnings_as_causes(generated.warnings)})
        return
    print(to_yaml(generated.template), end="")
    progress(f"For nodes like {generated.node}, paired by {generated.paired_by}.")
    warn(generated.warnings)
