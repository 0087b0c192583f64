"""`nemo-numa cluster images`: build the images of Volcano's unmerged GPU support."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from nemo_numa._cli.cluster.options import progress
from nemo_numa._cli.output import JsonFlag, print_json, say
from nemo_numa._cluster import images as sources
from nemo_numa._cluster.images import EXPORTER, VOLCANO, Builder
from nemo_numa._notices import warnings_as_causes

_Repository = Annotated[
    str | None, typer.Option(metavar="FOLDER|URL", help="A checkout, built as it stands, or a fork. Default: upstream.")
]
_Ref = Annotated[
    str | None, typer.Option(metavar="REF", help="A branch, tag or commit. Default for upstream: the GPU pull request.")
]


def images(
    registry: Annotated[str, typer.Option(metavar="HOST/FOLDER", help="Where the cluster will pull the images from.")],
    volcano: _Repository = None,
    volcano_ref: _Ref = None,
    exporter: _Repository = None,
    exporter_ref: _Ref = None,
    folder: Annotated[Path, typer.Option(help="Where fetched source is kept.")] = Path("volcano-source"),
    builder: Annotated[Builder | None, typer.Option(help="Default: the first of these on PATH.")] = None,
    platform: Annotated[
        str, typer.Option(metavar="OS/ARCH", help="The platform of the cluster's nodes.")
    ] = "linux/amd64",
    push: Annotated[bool, typer.Option("--push", help="Push the images once all are built.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Build Volcano's unmerged GPU support, and print the install command (experimental).

    The defaults are the pull requests volcano#5095 and resource-exporter#12. The exporter's pull request does not work
    as it stands. The command builds nothing while a known fault is in the source, and names each cure.

    \b
    Example:
      nemo-numa cluster images --registry example.com/me --exporter ./resource-exporter --push
    """
    registry = sources.parse_registry(registry)
    builder = builder or sources.find_builder()
    progress("... getting the source")
    exporter_checkout = sources.check_out(EXPORTER, exporter, exporter_ref, folder)
    sources.refuse_faulty_exporter(exporter_checkout)
    volcano_checkout = sources.check_out(VOLCANO, volcano, volcano_ref, folder)

    builds = sources.plan_builds(volcano_checkout, exporter_checkout, registry)
    for build in builds.values():
        progress(f"... building {build.image}")
        sources.build_image(builder, build, platform)
    if push:
        for build in builds.values():
            sources.push_image(builder, build)

    command = shlex.join(sources.install_command(builds))
    if as_json:
        references = {part: build.image for part, build in builds.items()}
        print_json({"images": references, "pushed": push, "command": command, **warnings_as_causes([])})
        return
    for build in builds.values():
        say(f"{'pushed' if push else 'built'} {build.image}")
    say("Install them with:" if push else "Push them, as --push does, and install them with:")
    say(f"  {command}")
