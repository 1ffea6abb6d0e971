"""Gives `highwater serve --check` the environment of each node in the Compose file and in the StatefulSet."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml


def pod_environment(container: dict[str, Any], ordinal: int) -> dict[str, str]:
    fields = {
        "metadata.name": f"highwater-{ordinal}",
        "metadata.namespace": "default",
        "metadata.labels['apps.kubernetes.io/pod-index']": str(ordinal),
        "metadata.labels['topology.kubernetes.io/zone']": f"zone-{ordinal}",
    }
    environment: dict[str, str] = {}
    for variable in container["env"]:
        value = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        environment[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], value)
    return environment


services = yaml.safe_load(Path("deploy/compose.yaml").read_text())["services"]
*_, pods = yaml.safe_load_all(Path("deploy/kubernetes.yaml").read_text())
(container,) = pods["spec"]["template"]["spec"]["containers"]
environments = [service["environment"] for service in services.values()]
environments += [pod_environment(container, ordinal) for ordinal in range(pods["spec"]["replicas"])]
for environment in environments:
    checked = subprocess.run([sys.argv[1], "serve", "--check"], env=environment, capture_output=True, text=True)
    expected = f"The settings of node {environment['KAFKA_NODE_ID']} are valid.\n"
    assert checked.stdout == expected and "is ignored" not in checked.stderr, checked
print(f"The settings of {len(environments)} nodes are valid.")
