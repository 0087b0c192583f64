"""`cluster images`, with the real git, buildah and registry, on small stand-ins for the two repositories."""

import contextlib
import shlex
from pathlib import Path

import pytest

from tests.lab.sandbox import Sandbox
from tests.lab.test_lab import PAGE, assert_error, json_of
from tests.support.docs import examples
from tests.support.in_process import cluster_command
from tests.support.paths import TOOLS, require_program

pytestmark = pytest.mark.slow

REGISTRY = "localhost:5000/me"
PARTS = ("scheduler", "controller-manager", "webhook-manager")
GPU_SOURCE = "pkg/numatopo/gputopo.go"
FAULTY = 'return "gpu"\nDeviceIDs    []string\ndevToIndex[devID] = i\n'
CORRECTED = 'return "nvidia.com/gpu"\nDeviceIDs map[int64][]string\ndevToIndex[devID] = indexByUUID[devID]\n'
GO = '#!/bin/sh\necho "cgo=$CGO_ENABLED $*" >/numatopo; /bin/busybox cat pkg/numatopo/*.go >>/numatopo\n'
SETTINGS = {
    ".config/containers/policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
    "registries.conf": '[[registry]]\nlocation = "localhost:5000"\ninsecure = true\n',
    "registry.yaml": "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: '127.0.0.1:5000'}\n",
    # Upstream's address leads to the stand-ins.
    ".gitconfig": '[user]\nname = t\nemail = t@example.com\n[url "{home}/upstream/"]\n'
    "insteadOf = https://github.com/volcano-sh/\n",
    "storage.conf": '[storage]\ndriver = "vfs"\ngraphroot = "{home}/storage"\nrunroot = "/run/storage"\n',
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(sandbox, folder, files):
    write(folder, files)
    script = "git init -qb main && git add . && git commit -qm change && git rev-parse HEAD"
    return sandbox.output("sh", "-c", f'cd "$0" && {script}', folder).strip()


@pytest.fixture
def workstation(tmp_path):
    """Each upstream has a main branch and its pull request. The base images are built here, FROM scratch."""
    require_program("bwrap")
    programs = [require_program(name, TOOLS / "lab" / "usr" / "bin") for name in ("buildah", "docker-registry")]
    programs.append(require_program("runc", TOOLS / "lab" / "usr" / "sbin"))
    write(tmp_path, {name: text.replace("{home}", str(tmp_path)) for name, text in SETTINGS.items()})
    env = {"CONTAINERS_STORAGE_CONF": tmp_path / "storage.conf", "BUILDAH_ISOLATION": "rootless"}
    env["CONTAINERS_REGISTRIES_CONF"] = tmp_path / "registries.conf"
    with contextlib.closing(Sandbox(tmp_path, programs, env, uid=0)) as sandbox:
        base = tmp_path / "base"
        write(base, {"Dockerfile": "FROM scratch\nCOPY bin /bin\n", "bin/go": GO})
        (base / "bin" / "busybox").write_bytes(Path(require_program("busybox")).read_bytes())
        (base / "bin" / "sh").symlink_to("busybox")
        for name in ("go", "busybox"):
            (base / "bin" / name).chmod(0o755)
        tags = [f"--tag=docker.io/library/{name}" for name in ("golang:1.25", "alpine:3")]
        sandbox.output("buildah", "build", *tags, base)

        volcano = {"installer/helm/chart/volcano/Chart.yaml": "name: volcano", "version": "released"}
        for part in PARTS:
            volcano[f"installer/dockerfile/{part}/Dockerfile"] = f"FROM scratch\nCOPY version /vc-{part}\n"
        for name, number, main, proposal in (
            ("volcano", 5095, volcano, {"version": "proposed"}),
            ("resource-exporter", 12, {"pkg/numatopo/framework.go": ""}, {GPU_SOURCE: FAULTY}),
        ):
            folder = tmp_path / "upstream" / f"{name}.git"
            first = commit(sandbox, folder, main)
            sandbox.output(
                "git", "-C", folder, "update-ref", f"refs/pull/{number}/head", commit(sandbox, folder, proposal)
            )
            sandbox.output("git", "-C", folder, "reset", "--hard", first)
        yield sandbox


def images(sandbox, *flags):
    return sandbox.cluster("images", "--builder", "buildah", "--registry", REGISTRY, *flags)


def corrected_exporter(folder):
    write(folder / "corrected", {"pkg/numatopo/framework.go": "", GPU_SOURCE: CORRECTED})
    return "--exporter", "corrected"


def file_in(sandbox, image, path):
    container = sandbox.output("buildah", "from", "--quiet", image).strip()
    return sandbox.output("cat", sandbox.output("buildah", "mount", container).strip() + path)


def test_the_pull_requests_and_then_a_corrected_exporter(workstation, tmp_path):
    refused = images(workstation)
    assert_error(refused, "exporter-faulty", "Volcano will ignore them", "as a map", "by UUID")
    assert "... building" not in refused.stderr
    write(tmp_path / "volcano-source" / "resource-exporter", {GPU_SOURCE: CORRECTED})
    assert_error(images(workstation), "bad-source", "--exporter")  # The corrections are neither lost nor passed off.

    workstation.serve(5000, "docker-registry", "serve", "registry.yaml")
    example = shlex.split(examples("kubernetes/lab.md", "sh")[-1].replace("example.com/me", REGISTRY))
    result = json_of(workstation.run(*example, "--builder", "buildah", "--json"))
    assert [key for key in result if f"`{key}`" not in PAGE and not key.startswith(("schema", "warning"))] == []
    assert result["pushed"]
    workstation.output("buildah", "rm", "--all")
    workstation.output("buildah", "rmi", "--all", "--force")  # So that they must come from the registry.
    assert file_in(workstation, result["images"]["scheduler"], "/vc-scheduler") == "proposed"
    binary = file_in(workstation, result["images"]["exporter"], "/numatopo")
    assert binary.startswith("cgo=0 build -mod=mod") and binary.endswith(CORRECTED)

    # The printed options are install's, and every image that they make the chart pull was built.
    rendered = cluster_command("render", tmp_path / "rendered", *shlex.split(result["command"])[3:])
    assert rendered.returncode == 0, rendered.stderr
    values = (tmp_path / "rendered" / "volcano.values.yaml").read_text()
    tag = workstation.output("git", "-C", "upstream/volcano.git", "rev-parse", "refs/pull/5095/head")[:12]
    for part in PARTS:
        assert result["images"][part] == f"{REGISTRY}/vc-{part}:{tag}"
        assert f"me/vc-{part}\n" in values
    assert result["images"]["exporter"] in (tmp_path / "rendered" / "resource-exporter.yaml").read_text()


def test_a_ref_of_a_local_checkout_leaves_the_checkout_alone(workstation, tmp_path):
    checkout = tmp_path / "upstream" / "volcano.git"
    write(checkout, {"version": "unsaved"})
    result = images(
        workstation, "--volcano", "upstream/volcano.git", "--volcano-ref", "main", *corrected_exporter(tmp_path)
    )
    assert result.returncode == 0, result.stderr
    scheduler = result.stdout.partition("--scheduler-image ")[2].split()[0]
    assert file_in(workstation, scheduler, "/vc-scheduler") == "released"
    assert (checkout / "version").read_text() == "unsaved"


def test_sources_that_will_not_do(workstation, tmp_path):
    assert_error(images(workstation, "--exporter-ref", "absent"), "bad-source", "--exporter-ref")
    assert_error(images(workstation, "--exporter-ref", "main"), "exporter-faulty", "would publish no GPUs")
    exporter = corrected_exporter(tmp_path)
    assert_error(
        images(workstation, *exporter, "--volcano", "upstream/resource-exporter.git"), "bad-source", "is not volcano"
    )
    write(
        tmp_path / "upstream" / "volcano.git",
        {"installer/dockerfile/scheduler/Dockerfile": "FROM alpine:3\nRUN exit 1"},
    )
    failed = images(workstation, *exporter, "--volcano", "upstream/volcano.git", "--push")
    assert_error(failed, "builder-failed", "could not build", "vc-scheduler")
    assert failed.stdout == ""
