"""`nemo-numa cluster lab create`, `status` and `delete`."""

import shlex
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

import typer

from nemo_numa._cli.cluster.options import Yes, confirm, progress, warn
from nemo_numa._cli.groups import command_group
from nemo_numa._cli.output import JsonFlag, print_json, say
from nemo_numa._cluster.lab import node, vm
from nemo_numa._cluster.lab.machines import GPU_TYPES, PRICE_BASIS, T4
from nemo_numa._cluster.lab.record import Lab, load_lab, require_lab
from nemo_numa._cluster.lab.vm import DEFAULT_HOURS, DEFAULT_ZONE, LabRequest, find_vm
from nemo_numa._cluster.names import Object, Policy, Scheduler
from nemo_numa._notices import warnings_as_causes
from nemo_numa._rank.errors import InputError, Notice

_DEFAULT_NAME = "nemo-numa-lab"
_SHORTEST_HOURS, _LONGEST_HOURS = 0.5, 168
_Text = str | None
_Name = Annotated[str, typer.Option("--name", metavar="NAME", help="The name of the lab and of its VM.")]


def create(
    name: _Name = _DEFAULT_NAME,
    project: Annotated[_Text, typer.Option(metavar="ID", help="Default: gcloud's default project.")] = None,
    zone: Annotated[_Text, typer.Option(metavar="NAME", help=f"Default: {DEFAULT_ZONE}.")] = None,
    gpu_type: Annotated[
        _Text, typer.Option(metavar="|".join(GPU_TYPES), help="A new lab needs this, or --machine-type.")
    ] = None,
    machine_type: Annotated[
        _Text, typer.Option(metavar="NAME", help=f"Default: the GPU's 8-GPU machine, or {T4.default_machine}.")
    ] = None,
    hours: Annotated[
        float | None, typer.Option(help=f"Hours until the VM deletes itself. Default: {DEFAULT_HOURS:g}.")
    ] = None,
    scheduler: Annotated[Scheduler | None, typer.Option(help="The scheduler to set the kubelet up for.")] = None,
    policy: Annotated[
        Policy | None, typer.Option(help="The kubelet's topology policy. Default: single-numa-node.")
    ] = None,
    yes: Yes = False,
    as_json: JsonFlag = False,
) -> None:
    """Make the VM and its cluster, or resume making them (experimental). This costs money.

    \b
    Example:
      nemo-numa cluster lab create --project my-project --gpu-type a100
    """
    if hours is not None and not _SHORTEST_HOURS <= hours <= _LONGEST_HOURS:
        raise InputError("invalid-option", f"--hours is {hours:g}", f"choose {_SHORTEST_HOURS} to {_LONGEST_HOURS}")
    lab = _running_lab(name, LabRequest(project, zone, gpu_type, machine_type, hours, scheduler, policy), yes)
    progress("... waiting for ssh")
    warnings = node.numa_warnings(lab)
    warn(warnings)
    node.connect(lab, node.set_up(lab))

    _show(lab, find_vm(lab), warnings, as_json)
    if not as_json:
        say("Next:")
        say(f"  export KUBECONFIG={shlex.quote(str(lab.kubeconfig))}")
        say(f"  nemo-numa cluster install --scheduler {lab.scheduler.value} --policy {lab.policy.value}")


def status(name: _Name = _DEFAULT_NAME, as_json: JsonFlag = False) -> None:
    """Show the lab's elapsed time, estimated cost and ssh command (experimental).

    \b
    Example:
      nemo-numa cluster lab status
    """
    lab = require_lab(name)
    _show(lab, find_vm(lab), [], as_json)


def delete(name: _Name = _DEFAULT_NAME, yes: Yes = False, as_json: JsonFlag = False) -> None:
    """Delete the VM, the ssh key and the kubeconfig that create made, and nothing else (experimental).

    \b
    Example:
      nemo-numa cluster lab delete
    """
    lab = require_lab(name)
    has_vm = find_vm(lab) is not None
    if has_vm:
        confirm(yes, f"Delete the VM {name} in {lab.project}, {lab.zone}, with all that is on it?")
        progress("... deleting the VM")
    deleted = vm.delete_lab(lab, vm_confirmed=has_vm)
    if as_json:
        print_json({"name": name, "deleted": deleted})
    else:
        say(f"Deleted {name}." if deleted else f"The VM {name} was already gone. Removed {lab.folder}.")


def _running_lab(name: str, request: LabRequest, yes: bool) -> Lab:
    """Resume the lab of this name, or make a new one. The user is asked before any charge starts."""
    earlier = load_lab(name)
    if earlier and (found := find_vm(earlier)):
        request.check_matches(earlier)
        progress(f"... resuming {name}")
        is_stopped = found["status"] == vm.STOPPED
        if is_stopped:
            _confirm_cost(earlier, yes)
        return vm.resume_vm(earlier, start=is_stopped)
    progress("... checking quota")
    lab = vm.plan_lab(name, request)
    _confirm_cost(lab, yes)
    progress("... creating the VM")
    return vm.create_vm(lab, earlier)


def _confirm_cost(lab: Lab, yes: bool) -> None:
    say(_title(lab), "bold", stderr=True)
    say(f"  It deletes itself after {lab.hours:g} h, or sooner if GCP takes it back.", stderr=True)
    cost = f"up to ${lab.usd_per_hour:.2f} an hour, ${lab.usd_per_hour * lab.hours:.2f} in all"
    say(f"  Estimated cost: {cost} ({PRICE_BASIS}).", stderr=True)
    if lab.gpu_type == T4.name:
        say("  N1 machines are reported to hide their GPUs' NUMA nodes, so this may not show alignment.", stderr=True)
    confirm(yes)


def _title(lab: Lab) -> str:
    return f"{lab.name}: a spot {lab.machine_type} with {lab.gpus} x {lab.gpu_type} in {lab.project}, {lab.zone}"


def _show(lab: Lab, found: Object | None, warnings: Sequence[Notice], as_json: bool) -> None:
    used = vm.usage(lab, found)
    ssh = shlex.join(lab.compute.command("ssh", lab.name))
    kubeconfig = str(lab.kubeconfig) if found and node.open_tunnel_port(lab) else None
    if as_json:
        facts = lab.model_dump(mode="json", exclude={"mark", "requested_at"})
        print_json({**facts, **used, "ssh": ssh, "kubeconfig": kubeconfig, **warnings_as_causes(warnings)})
        return
    say(_title(lab), "bold")
    if used["state"] == vm.REQUESTED:
        say("  The request for the VM got no answer. GCP does not list the VM, but it may still appear.")
        return
    if not found:
        say("  The VM is gone, and costs nothing. nemo-numa cluster lab delete removes its files here.")
        return
    say(f"  state       {used['state']}")
    say(f"  elapsed     {timedelta(seconds=used['elapsed_seconds'])}")
    say(f"  cost        up to ${used['estimated_usd']:.2f}, estimated from {PRICE_BASIS}")
    say(f"  deletes at  {used['deletes_at'] or 'no time: a stopped VM stays, and its disk is charged'}")
    say(f"  ssh         {ssh}")
    say(f"  kubeconfig  {kubeconfig or 'not connected: nemo-numa cluster lab create resumes'}")
    warn(warnings)


lab = command_group("Run a throwaway one-node GPU cluster on a GCP spot VM (experimental).", create, status, delete)
