"""Running the user's Helm against the same cluster that our own requests go to."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.helm.charts import Release
from nemo_numa._cluster.names import Object
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._processes.children import run_tool
from nemo_numa._rank.errors import InputError

DEFAULT_TIMEOUT = 300
_EXTRA_SECONDS = 30  # Helm gets this long to report its own time-out, which says more than ours.
_VALUES_FILE = "values.yaml"
_EVERY_STATE = ("--deployed", "--failed", "--pending", "--uninstalling")  # Helm 4 has no --all.


class Helm:
    def __init__(self, cluster: ClusterApi, timeout: int) -> None:
        program = shutil.which("helm")
        if program is None:
            remedy = "install Helm 3.13 or later, or use nemo-numa cluster render"
            raise InputError("missing-helm", "helm is not on the PATH", remedy)
        self._command = [os.path.abspath(program)]
        self._timeout = timeout
        # Variables such as HELM_KUBEAPISERVER would send Helm to another cluster than the one that the user confirmed.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
        if cluster.kubeconfigs:  # Otherwise Helm, too, uses the pod's service account.
            self._command.append(f"--kube-context={cluster.context}")
            self._environment["KUBECONFIG"] = os.pathsep.join(map(os.path.abspath, cluster.kubeconfigs))

    def _run(self, *arguments: str, values: str = "") -> str:
        """Return what Helm printed. Any failure becomes an InputError. `values` is the text of the values file."""
        action = f"helm {arguments[0]}"
        command = [*self._command, *arguments]
        limit = self._timeout + min(self._timeout, _EXTRA_SECONDS)
        try:
            # Helm 3 would take a folder in the working directory that has the chart's name, in spite of --repo.
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, _VALUES_FILE).write_text(values, encoding="utf-8")
                result = run_tool(command, environment=self._environment, folder=folder, timeout=limit)
        except subprocess.TimeoutExpired:
            cause = f"{action} did not finish in {self._timeout} s"
            raise InputError("helm-failed", cause, "check that the chart can be reached, or raise --timeout") from None
        except InputError as error:
            raise InputError("missing-helm", error.cause, "install Helm again") from None
        except OSError as error:
            cause = f"cannot make the temporary files for {action}: {error}"
            raise InputError("helm-failed", cause, "set TMPDIR to a folder that has room") from None
        if result.returncode:
            after_warnings = max(result.stderr.find("Error: "), 0)
            quote = " ".join(result.stderr[after_warnings:].split())[:600]
            remedy = "correct the problem that Helm names, and repeat the command"
            if "unknown flag" in quote:
                remedy = "install Helm 3.13 or later"
            raise InputError("helm-failed", f"{action} failed: {quote}", remedy)
        return result.stdout

    def _json(self, *arguments: str) -> Any:
        try:
            return json.loads(self._run(*arguments, "--output", "json")) or {}
        except ValueError:
            cause = f"helm {arguments[0]} printed no JSON"
            raise InputError("helm-failed", cause, "check which helm is on the PATH") from None

    def releases(self, namespace: str = "", selector: str = "") -> list[Object]:
        """The releases in any state, in one namespace or in all. `selector` filters them by their labels."""
        scope = ["--namespace", namespace] if namespace else ["--all-namespaces"]
        selection = ["--selector", selector] if selector else []
        return list(self._json("list", *scope, *selection, *_EVERY_STATE, "--max", "100000"))

    def values(self, name: str, namespace: str) -> Object:
        """The values that a release was last given."""
        return dict(self._json("get", "values", name, "--namespace", namespace))

    def install(self, release: Release, namespace: str, labels: str) -> None:
        options = ("--labels", labels, "--timeout", f"{self._timeout}s")
        self._run(*release.arguments(namespace, _VALUES_FILE), *options, values=to_yaml(release.values))

    def uninstall(self, name: str, namespace: str) -> None:
        self._run("uninstall", name, "--namespace", namespace, "--timeout", f"{self._timeout}s")
