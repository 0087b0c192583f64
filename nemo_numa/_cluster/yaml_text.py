"""Writing YAML that Kubernetes and Helm, which are Go programs, read back with the same types."""

import yaml

from nemo_numa._cluster.names import Object


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if "\n" in text:
        style = "|"
    elif text.lower() in ("y", "n") or text[:1].isdigit():
        style = '"'  # Go reads more plain words as numbers and booleans than PyYAML does: 1e3, 0o7, y and n.
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(*documents: Object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)
