"""Building the images of Volcano's unmerged GPU support, for `cluster images`.

There are four images: Volcano's scheduler, controller and webhook, and its resource-exporter.
"""

import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from nemo_numa._cluster.settings import Image
from nemo_numa._files.inputs import MIB, read_text
from nemo_numa._processes.children import error_summary, run_tool
from nemo_numa._rank.errors import InputError

_CHART = "installer/helm/chart/volcano"
# The chart takes all of its images from one registry, so the other two images must be built along with the scheduler.
_VOLCANO_PARTS = ("scheduler", "controller-manager", "webhook-manager")

# The exporter's own Dockerfile copies in a binary that was built on the host. This one needs no Go on the host.
# -mod=mod adds the klog that the pull request imports and its go.mod lacks.
_EXPORTER_RECIPE = """\
FROM golang:1.25 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 GOTOOLCHAIN=auto go build -mod=mod -buildvcs=false -o /numatopo .

FROM alpine:3
COPY --from=build /numatopo /numatopo
ENTRYPOINT ["/numatopo"]
"""

_GPU_SOURCE = "pkg/numatopo/gputopo.go"
# The faults of the exporter's pull request: how each looks in the source, what it does, and the cure.
_EXPORTER_FAULTS = (
    (
        r'return "gpu"',
        "publishes its GPUs as gpu, so Volcano will ignore them",
        "make Name() return nvidia.com/gpu",
    ),
    (
        r"DeviceIDs\s+\[\]string",
        "misreads the kubelet's checkpoint, so every GPU will look free",
        "read DeviceIDs as a map from NUMA node to device IDs",
    ),
    (
        r"devToIndex\[devID\] = i\b",
        "takes the checkpoint's order for PCI order, so the wrong GPUs will look busy",
        "match each device ID to its GPU by UUID",
    ),
)


class Builder(str, Enum):
    DOCKER = "docker"
    PODMAN = "podman"
    BUILDAH = "buildah"


@dataclass(frozen=True)
class Upstream:
    """One of the two repositories, and the pull request that adds GPU support to it."""

    name: str
    flag: str
    pull_request: int
    known_file: str  # A file that every checkout has, by which a wrong repository is noticed.


VOLCANO = Upstream("volcano", "--volcano", 5095, f"{_CHART}/Chart.yaml")
EXPORTER = Upstream("resource-exporter", "--exporter", 12, "pkg/numatopo/framework.go")


@dataclass(frozen=True)
class Build:
    """One image to build: its name, the folder with its source, and the text of its Dockerfile."""

    image: str
    context: Path
    recipe: str


def find_builder() -> Builder:
    for builder in Builder:
        if shutil.which(builder.value):
            return builder
    raise InputError("cannot-start", "none of docker, podman and buildah is on PATH", "install one of them")


def parse_registry(text: str) -> str:
    """The start of the images' full names, such as docker.io/me for "me"."""
    try:
        example = Image.parse(f"{text.rstrip('/')}/name:tag", "--registry")
    except InputError:
        raise InputError("invalid-option", f"--registry {text!r} is not valid", "write it as HOST/FOLDER") from None
    return str(example).removesuffix("/name:tag")


def check_out(upstream: Upstream, repository: str | None, ref: str | None, folder: Path) -> Path:
    """Return the folder to build from.

    A local checkout is used as it stands, unless the user named a ref. Any other source is fetched into `folder`.
    """
    checkout = (folder / upstream.name).resolve()
    if not repository:
        repository = f"https://github.com/volcano-sh/{upstream.name}.git"
        _fetch(repository, ref or f"refs/pull/{upstream.pull_request}/head", checkout, upstream.flag)
    elif not os.path.isdir(repository):
        _fetch(repository, ref or "HEAD", checkout, upstream.flag)
    elif ref:
        _fetch(os.path.abspath(repository), ref, checkout, upstream.flag)
    else:
        checkout = Path(repository).resolve()
    if not (checkout / upstream.known_file).is_file():
        cause = f"{repository} is not {upstream.name}: it has no {upstream.known_file}"
        raise InputError("bad-source", cause, f"give {upstream.flag} the top folder of a checkout, or its URL")
    return checkout


def _fetch(repository: str, ref: str, checkout: Path, flag: str) -> None:
    git = ["git", "-C", str(checkout)]
    if checkout.exists() and (_has_changes(checkout) or not (checkout / ".git").exists()):
        remedy = f"build it as it stands with {flag} {checkout}, or choose another --folder"
        raise InputError("bad-source", f"{checkout} holds files that fetching might overwrite", remedy)
    for command in (
        ["git", "init", "--quiet", str(checkout)],
        [*git, "fetch", "--quiet", "--depth=1", "--", repository, ref],
        [*git, "checkout", "--quiet", "--detach", "FETCH_HEAD"],
    ):
        result = run_tool(command)
        if result.returncode:
            remedy = f"check {flag} and {flag}-ref, which takes a branch, a tag or a commit's whole hash"
            raise InputError("bad-source", f"cannot fetch {ref} from {repository}: {error_summary(result)}", remedy)


def _has_changes(checkout: Path) -> bool:
    status = run_tool(["git", "-C", str(checkout), "status", "--porcelain"])
    return bool(status.returncode or status.stdout)


def _tag(checkout: Path) -> str:
    """The image's tag: the commit, or the time if the source has uncommitted changes.

    Changed source needs a new tag each time, because a node does not pull a tag that it already has.
    """
    if _has_changes(checkout):
        return time.strftime("local-%Y%m%d-%H%M%S")
    return run_tool(["git", "-C", str(checkout), "rev-parse", "--short=12", "HEAD"]).stdout.strip()


def plan_builds(volcano: Path, exporter: Path, registry: str) -> dict[str, Build]:
    # The exporter comes first, because it is the quickest to build and the likeliest to fail.
    builds = {"exporter": Build(f"{registry}/numatopo:{_tag(exporter)}", exporter, _EXPORTER_RECIPE)}
    tag = _tag(volcano)
    for part in _VOLCANO_PARTS:
        recipe = read_text(str(volcano / "installer" / "dockerfile" / part / "Dockerfile"), MIB)
        builds[part] = Build(f"{registry}/vc-{part}:{tag}", volcano, recipe)
    return builds


def refuse_faulty_exporter(exporter: Path) -> None:
    """Raise `exporter-faulty` if a known fault is still in the exporter's source."""
    path = exporter / _GPU_SOURCE
    if not path.exists():
        cause = f"this exporter has no {_GPU_SOURCE}, so it would publish no GPUs"
        raise InputError("exporter-faulty", cause, f"start from resource-exporter#{EXPORTER.pull_request}")
    source = read_text(str(path), MIB)
    found = [(fault, cure) for pattern, fault, cure in _EXPORTER_FAULTS if re.search(pattern, source)]
    if found:
        faults, cures = zip(*found, strict=True)
        remedy = f"in {path}, {'; '.join(cures)}. Then build with --exporter {exporter}"
        raise InputError("exporter-faulty", f"this exporter won't work: it {'; it '.join(faults)}", remedy)


def build_image(builder: Builder, build: Build, platform: str) -> None:
    # Only docker takes a bare name such as golang:1.26 to mean Docker Hub's.
    recipe = re.sub(r"^FROM (?=[\w-]+[:@])", "FROM docker.io/library/", build.recipe, flags=re.MULTILINE)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "Dockerfile")
        file.write_text(recipe, encoding="utf-8")
        options = [f"--platform={platform}", f"--file={file}", f"--tag={build.image}", str(build.context)]
        _run_builder(builder, "build", options, build.image)


def push_image(builder: Builder, build: Build) -> None:
    _run_builder(builder, "push", [build.image], build.image)


def _run_builder(builder: Builder, action: str, arguments: list[str], image: str) -> None:
    if run_tool([builder.value, action, *arguments], show_output=True, show_errors=True).returncode:
        cause = f"{builder.value} could not {action} {image}"
        raise InputError("builder-failed", cause, "correct the error in its output above, or choose another --builder")


def install_command(builds: dict[str, Build]) -> list[str]:
    """The `cluster install` command that uses the built images."""
    scheduler = builds["scheduler"]
    return [
        *("nemo-numa", "cluster", "install", "--scheduler", "volcano", "--volcano-gpus"),
        *("--scheduler-image", scheduler.image),
        *("--exporter-image", builds["exporter"].image),
        *("--scheduler-chart", str(scheduler.context / _CHART)),  # The released chart's CRD drops gpuDetail.
    ]
