"""The Kubernetes pages name all that there is, and their examples run."""

import json
import shlex

from nemo_numa._cluster.names import TRAIN_JOB
from tests.cluster.support import dra
from tests.cluster.support.installation import CHART_FLAGS
from tests.cluster.support.objects import container, node, nrt, pod, runtime
from tests.support.docs import examples, text_of
from tests.support.in_process import cluster_command

REFERENCE = text_of("kubernetes/reference.md")


def test_the_reference_has_the_keys_of_fits_nodes(fit):
    report = fit(pod(container(gpus=1)), node(), nrt()).json
    assert [key for key in report["nodes"][0] if f"`{key}`" not in REFERENCE] == []


def assert_shown(page, output):
    """The page has a text block with this output, but for its spaces."""
    assert output.split() in [block.split() for block in examples(page, "text", "yaml")], output


def test_the_pages_show_what_the_commands_print(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = save("nodes.json", node("n1"), nrt("n1"), node("n2"), nrt("n2", free_gpus=(3, 3)))
    flags = ("--gpus", 4, "--cpu", 32, "--memory", "256Gi")
    assert_shown("kubernetes/fit.md", cluster_command("fit", *flags, "--from", nodes).stdout)

    devices = save("devices.json", node(), *dra.CLASSES, *dra.slices())
    template = cluster_command("claim", "--gpus", 2, "--from", devices).stdout
    assert_shown("kubernetes/dra.md", cluster_command("fit", "-", "--from", devices, stdin=template).stdout)


def test_the_python_example(plane, make_executor):
    plane.serve(TRAIN_JOB)
    plane.create(runtime())
    cluster_command("install", "--yes", "--runtime-only", "--runtime", "torch-distributed")
    scope = {"executor": make_executor()}
    (example,) = examples("kubernetes/aligned-pods.md", "python")
    exec(example, scope)
    assert scope["report"].ok
    assert scope["executor"].runtime_ref == "torch-distributed-numa-scheduler"


def test_the_commands(plane, cluster, tmp_path, monkeypatch):
    cluster(nrt())
    plane.create(runtime())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pod.yaml").write_text(json.dumps(pod(container(gpus=4))))
    pages = ("kubernetes/fit.md", "kubernetes/aligned-pods.md")
    lines = "".join(block for page in pages for block in examples(page, "sh")).replace("\\\n", "").splitlines()
    assert len(lines) > 10
    for program, *words in map(shlex.split, lines):
        if program == "kubectl":
            (tmp_path / words[-1]).write_text(plane.kubectl(*words[:-2]))
            continue
        charts = CHART_FLAGS["numa-scheduler"] if words[1] == "install" else ()  # The upstream ones need a network.
        result = cluster_command(*words[1:], *charts, stdin="y\n")
        assert result.returncode == 0, (words, result.stdout, result.stderr)
