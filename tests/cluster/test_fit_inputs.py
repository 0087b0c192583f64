import bz2
import gzip
import json
import lzma
import subprocess
import sys

import pytest
import yaml

from nemo_numa._cluster.model import documents
from nemo_numa._cluster.overrides import as_entry
from tests.cluster.support.objects import GPU, container, listing, node, nrt, pod, runtime, trainjob
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import cluster_command

OBJECTS = [node("n1"), nrt("n1", free_gpus=(3, 3)), node("n2"), nrt("n2")]
AS_YAML = yaml.safe_dump(listing(*OBJECTS))
POD = yaml.safe_dump(pod(container(gpus=4)))
JOB = yaml.safe_dump(trainjob(gpus=8))
PROMPT = "me@login-1:~$ kubectl get nodes,noderesourcetopologies -o yaml\n"
WARNING = "Warning: topology.node.k8s.io/v1alpha1 is deprecated: use v1alpha2\n"
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


def fit_files(tmp_path, pod_text=POD, nodes_text=AS_YAML):
    for name, text in (("the pod", pod_text), ("the nodes", nodes_text)):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return cluster_command("fit", tmp_path / "the pod", "--from", tmp_path / "the nodes", "--json")


def as_the_api_lists(kind):
    items = [{key: value for key, value in one.items() if key != "kind"} for one in OBJECTS if one["kind"] == kind]
    return json.dumps({"kind": f"{kind}List", "items": items})


SAVED = {
    "json": json.dumps(listing(*OBJECTS), indent="\t"),
    "json array": json.dumps(OBJECTS),
    "two outputs": as_the_api_lists("Node") + "\n" + as_the_api_lists("NodeResourceTopology"),
    "documents": "---\n# saved\n---\n" + yaml.safe_dump_all(reversed(OBJECTS)) + "---\n",
    "flow style": yaml.safe_dump(listing(*OBJECTS), default_flow_style=True),
    "repeated objects": yaml.safe_dump_all(OBJECTS * 2),
    "other kinds": yaml.safe_dump_all([*OBJECTS, pod(container())]),
    "bom": AS_YAML.encode("utf-8-sig"),
    "utf-16 crlf": AS_YAML.replace("\n", "\r\n").encode("utf-16"),
    "colours": AS_YAML.replace("kind", "\x1b[33mkind\x1b[0m"),
    "yaml under warnings": WARNING * 2 + AS_YAML,
    "json under a warning": WARNING + json.dumps(listing(*OBJECTS)),
    "gzip": gzip.compress(AS_YAML.encode()),
    "bzip2": bz2.compress(AS_YAML.encode()),
    "xz": lzma.compress(json.dumps(OBJECTS).encode()),
    "nulls": AS_YAML.replace("spec: {}", "spec: {taints: null, unschedulable: ~}"),
    "bare numbers": AS_YAML.replace("'", ""),
}


@pytest.mark.parametrize("text", [PROMPT + AS_YAML, f"```yaml\n{AS_YAML}```\n", json.dumps(OBJECTS) + "\n$ "])
def test_a_prompt_or_a_fence_is_refused_with_its_line(tmp_path, text):
    assert_one_clear_line(fit_files(tmp_path, nodes_text=text), 2, "the nodes", "line")


@pytest.mark.parametrize("form", SAVED)
def test_the_nodes_read_the_same_however_they_were_saved(tmp_path, form):
    expected = fit_files(tmp_path).json
    assert [found["verdict"] for found in expected["nodes"]] == ["waits", "fits"]
    assert fit_files(tmp_path, nodes_text=SAVED[form]).json == expected


@pytest.mark.parametrize(
    ("cpu", "memory"),
    [("4000m", "16384Mi"), ("4.0", "17179869184"), ("4e0", "17.179869184G"), ("+4", "1.7179869184e10")],
)
def test_every_spelling_of_a_quantity(tmp_path, cpu, memory):
    respelt = yaml.safe_dump(pod(container(gpus=4, cpu=cpu, memory=memory))).replace("'", "")
    assert fit_files(tmp_path, respelt).json == fit_files(tmp_path).json


def test_yaml_merges_and_names_that_look_like_other_types(tmp_path):
    merged = (
        "kind: Pod\nspec: {containers: [{resources: {limits: &r {cpu: 2, memory: 1Gi}, requests: {<<: *r, cpu: 1}}}]}"
    )
    report = fit_files(tmp_path, merged, AS_YAML.replace("n1", "no").replace("n2", "1_0")).json
    assert (report["qos"], report["requests"]) == ("Burstable", {"cpu": "1", "memory": "1Gi"})
    assert [found["name"] for found in report["nodes"]] == ["1_0", "no"]


def test_flags_a_template_and_standard_input_give_what_the_pod_gives(tmp_path):
    expected = fit_files(tmp_path).json
    flags = ("--gpus", 4, "--cpu", 4, "--memory", "16Gi")
    from_flags = cluster_command("fit", *flags, "--from", "-", "--json", stdin=AS_YAML).json
    busy = from_flags["nodes"][0]  # Flags name no scheduler, so the default one's fate is added.
    busy["reason"], addition = busy["reason"].split("; the default scheduler")
    assert from_flags == expected and addition.endswith("TopologyAffinityError")
    job = {"kind": "Job", "spec": {"template": pod(container(gpus=4))}}
    assert fit_files(tmp_path, json.dumps(job)).json == expected


def test_a_trainjob_without_its_runtime_says_what_is_unknown(fit):
    report = fit(trainjob(nodes=8), *OBJECTS).json
    assert [found["verdict"] for found in report["nodes"]] == ["waits", "fits"]
    assert "8 pods" in report["warnings"][0]
    assert "'torch-distributed' was not found" in report["warnings"][1]


def test_a_trainjob_takes_its_runtimes_containers_into_account(fit):
    setup = {"name": "setup", "resources": {"requests": {"cpu": "1"}}}
    report = fit(trainjob(), *OBJECTS, runtime(schedulerName="numa-scheduler", initContainers=[setup])).json
    assert (report["qos"], report["requests"][GPU], report["warnings"]) == ("Burstable", "4", [])


@pytest.mark.parametrize("form", ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"])
def test_a_trainjobs_overrides_choose_nodes(fit, form):
    template = {"spec": {"nodeSelector": {"pool": "a"}}}
    entry = (
        {"targetJobs": [{"name": "node"}], **template} if form == "podTemplateOverrides" else as_entry(form, template)
    )
    nodes = fit(trainjob(**{form: [entry]}), node("n1", labels={"pool": "a"}), node("n2"), nrt("n1")).json["nodes"]
    assert [found["verdict"] for found in nodes] == ["fits", "never"]


def test_topologies_without_nodes(fit):
    alone = fit(pod(container(gpus=4)), nrt()).json
    assert (alone["nodes"][0]["verdict"], len(alone["warnings"])) == ("fits", 1)
    stale = fit(pod(container(gpus=4)), node(), nrt(), nrt("gone")).json
    assert [found["name"] for found in stale["nodes"]] == ["n1"]
    assert "gone" in stale["warnings"][0]


@pytest.mark.parametrize(
    ("right", "wrong", "word"),
    [
        ("kind: Node\n", "kind: node\n", "kind 'node'"),
        ("single-numa", "one", "assumes the policy none"),
        ("node-0", "n0", "ignored"),
    ],
)
def test_what_the_scheduler_would_pass_over_gets_a_warning(tmp_path, right, wrong, word):
    assert word in fit_files(tmp_path, nodes_text=AS_YAML.replace(right, wrong, 1)).json["warnings"][-1]


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60))
BAD_PODS = {
    "empty": ("\n", "empty-file"),
    "binary": (b"\x7fELF\0\0\1\2\3", "binary-file"),
    "table": ("NAME STATUS\nn1 Ready\n", "not-kubernetes"),
    "cut json": ('{"kind": "Pod", "spec": {', "not valid JSON"),
    "tabs": ("kind: Pod\nspec:\n\tcontainers: []\n", "line 3"),
    "no separator": (POD + POD, "is repeated"),
    "python tag": ("kind: !!python/object/apply:os.getpid []", "malformed-file"),
    "alias bomb": (ALIAS_BOMB, "file-too-complex"),
    "merge bomb": (MERGE_BOMB, "file-too-complex"),
    "cycle": ("&a {items: [*a]}", "file-too-complex"),
    "deep yaml": ("a: " + "[" * 200 + "]" * 200, "file-too-complex"),
    "deep json": ("[" * 100_000, "file-too-complex"),
    "nodes": (AS_YAML, "no-pod"),
    "two pods": (f"{POD}---\n{POD}", "several-pods"),
    "unit": (POD.replace("16Gi", "16GB"), "spec.containers[0].resources.limits.memory is '16GB'"),
    "negative": (POD.replace("16Gi", "-1"), "must be a quantity"),
    "huge exponent": (POD.replace("16Gi", "1e999999999"), "must be a quantity"),
    "misspelt": (POD.replace("limits", "limit"), "resources.limit is not a field"),
    "half a gpu": (yaml.safe_dump(pod(container(gpus="500m"))), "fraction"),
    "wrong type": ("kind: Pod\nspec: {containers: {name: a}}", "must be a list"),
    "no-break spaces": (JOB.replace("  ", NO_BREAK_SPACE * 2), "line 4: it is indented with no-break spaces"),
    "one no-break space": (JOB.replace("    resourcesPer", f"  {NO_BREAK_SPACE} resourcesPer"), "no-break spaces"),
    "no-break space after a key": (f"kind:{NO_BREAK_SPACE}Pod\nspec: {{}}", "line 1: its key is followed by no-break"),
    "no-break spaces in json": (json.dumps(trainjob(), indent=NO_BREAK_SPACE), "line 2: it is indented with no-break"),
    "a pod's key in a job": (JOB.replace("resourcesPerNode", "resources"), "spec.trainer.resources is not a field"),
    "misspelt in a job": (JOB.replace("PerNode", "perNode"), "under spec.trainer.resourcesPerNode"),
    "misspelt trainer": (JOB.replace("  trainer:", "  trainers:"), "spec.trainers is not a field"),
    "misindented in a job": (JOB.replace("    resourcesPer", "  resourcesPer"), "spec.resourcesPerNode is not a field"),
    "misspelt resources": (POD.replace("resources", "ressources"), "spec.containers[0].ressources is not a field"),
    "negative count": (json.dumps(trainjob(nodes=-1)), "numNodes is '-1', but must be greater than or equal to 0"),
    "no containers": ("kind: Pod\nspec: {}", "spec.containers is missing"),
    "wrong type in a patch": (
        json.dumps(trainjob(runtimePatches=[{"trainingRuntimeSpec": {"template": "x"}}])),
        "spec.runtimePatches[0].trainingRuntimeSpec.template is 'x', but must be a mapping",
    ),
    "lost anchor": ("kind: *gone", "line 1"),
    "job unit": (json.dumps(trainjob()).replace("16Gi", "16 GB"), "spec.trainer.resourcesPerNode.limits.memory"),
}


@pytest.mark.parametrize("case", BAD_PODS)
def test_a_bad_pod_file(tmp_path, case):
    text, word = BAD_PODS[case]
    assert_one_clear_line(fit_files(tmp_path, text), 2, word, "the pod")


@pytest.mark.parametrize(
    ("objects", "word"),
    [([], "no-nodes"), ([node(), node(gpus=4)], "appears twice"), ([node(), {**nrt(), "zones": 2}], "zones is '2'")],
)
def test_a_bad_list_of_nodes(fit, objects, word):
    assert_one_clear_line(fit(pod(container()), *objects), 2, word, "nodes.json")


@pytest.mark.parametrize(
    ("start", "repeated", "times", "end", "word"),
    [
        ("[", "{},", documents.MAX_JSON_VALUES // 2, "{}]", "10,000,000 values"),
        ("", "- 1\n", documents.MAX_YAML_VALUES // 2, "- 1", "3,000,000 values"),
        ("[", "{},", documents.MAX_OBJECTS, "{}]", "200,000 objects"),
        ('{"items": [', "{},", documents.MAX_OBJECTS, "{}]}", "200,000 objects"),
    ],
)
def test_a_file_of_too_many_values_is_refused(tmp_path, start, repeated, times, end, word):
    result = fit_files(tmp_path, nodes_text=start + repeated * times + end)
    assert_one_clear_line(result, 2, "file-too-complex", word, "the nodes")


def test_a_no_break_space_in_a_value_and_fields_of_a_later_trainer_are_no_fault(tmp_path):
    job = trainjob(gpus=8, later={"limits": "none"})
    job["spec"]["trainer"]["args"] = [f"{NO_BREAK_SPACE}indented\n{NO_BREAK_SPACE}text", f"{NO_BREAK_SPACE}x"]
    assert fit_files(tmp_path, yaml.safe_dump(job, allow_unicode=True)).json == fit_files(tmp_path, JOB).json


def test_yaml_past_its_limit_is_sent_to_json(tmp_path):
    result = fit_files(tmp_path, nodes_text="#" * documents.MAX_YAML_BYTES + "\n" + AS_YAML)
    assert_one_clear_line(result, 2, "file-too-large", "-o json")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ((), "no pod"),
        (("pod.yaml", "--gpus", 1), "twice"),
        (("--memory", "1GB"), "256Gi"),
        (("-", "--from", "-"), "both"),
    ],
)
def test_bad_usage_is_found_before_a_cluster_is_needed(arguments, word):
    assert_one_clear_line(cluster_command("fit", *arguments), 2, word)


def test_the_table_puts_the_best_first_shows_names_as_text_and_stays_short(save):
    many = [node(f"cpu-{number}", gpus=0) for number in range(60)]
    nodes = save("nodes.json", *many, node("z[red]\x1b[2J"), nrt("z[red]\x1b[2J"))
    lines = cluster_command("fit", "--gpus", 4, "--from", nodes).stdout.splitlines()
    assert lines[2].split()[:2] == ["z[red]\\x1b[2J", "fits"]
    assert lines[-2:] == ["... and 11 more nodes, which --all shows", "It would run now: 1 fits, 60 never."]
    assert len(cluster_command("fit", "--gpus", 4, "--from", nodes, "--all").stdout.splitlines()) == 64


def test_reading_a_file_and_the_python_names_need_no_extra(save):
    program = """
import sys
sys.modules.update(kubernetes=None, nemo_run=None, torch=None, urllib3=None)
from nemo_numa import preflight, use_numa_scheduler
from nemo_numa._cli.app import main
main(["cluster", "fit", "--gpus", "4", *sys.argv[1:]])
"""

    def run(*arguments):
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)

    offline = run("--from", save("nodes.json", *OBJECTS))
    assert offline.returncode == 0, offline.stderr
    assert_one_clear_line(run(), 2, "[cluster]")


def test_a_trainjob_that_names_no_namespace_takes_a_saved_runtime_from_any(fit):
    job = trainjob(runtimeRef={"name": "mine", "kind": "TrainingRuntime"})
    picky = runtime("mine", "team", nodeSelector={"a": "b"})
    assert fit(job, picky, node(), nrt()).json["nodes"][0]["verdict"] == "never"
