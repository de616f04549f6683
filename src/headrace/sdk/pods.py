"""A task's `executor_config` as a `PodRequest`."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from headrace.model.errors import nearest
from headrace.model.pods import BASE, PodRequest
from headrace.model.spec import KUBERNETES
from headrace.sdk import runtime
from headrace.sdk.operator import BaseOperator

_OLD = "KubernetesExecutor"
#: Airflow 1.10 had a section for each executor.
_KEYS = ("pod_override", "pod_template_file", _OLD, "CeleryExecutor", "LocalExecutor")
#: Where each of Airflow 1.10's keys goes in a pod.
_OLD_PLACES = {
    "namespace": "metadata.namespace",
    "labels": "metadata.labels",
    "annotations": "metadata.annotations",
    "affinity": "spec.affinity",
    "dnspolicy": "spec.dnsPolicy",
    "hostnetwork": "spec.hostNetwork",
    "image_pull_secrets": "spec.imagePullSecrets",
    "init_containers": "spec.initContainers",
    "node_selectors": "spec.nodeSelector",
    "priority_class": "spec.priorityClassName",
    "schedulername": "spec.schedulerName",
    "security_context": "spec.securityContext",
    "service_account_name": "spec.serviceAccountName",
    "tolerations": "spec.tolerations",
    "volumes": "spec.volumes",
    "image": "base.image",
    "image_pull_policy": "base.imagePullPolicy",
    "envs": "base.env",
    "ports": "base.ports",
    "volume_mounts": "base.volumeMounts",
    "resources": "base.resources",
    "request_cpu": "base.resources.requests.cpu",
    "request_memory": "base.resources.requests.memory",
    "request_ephemeral_storage": "base.resources.requests.ephemeral-storage",
    "limit_cpu": "base.resources.limits.cpu",
    "limit_memory": "base.resources.limits.memory",
    "limit_ephemeral_storage": "base.resources.limits.ephemeral-storage",
    "limit_gpu": "base.resources.limits.nvidia.com/gpu",
}


class _Container(msgspec.Struct):
    name: str


class _Spec(msgspec.Struct):
    containers: list[_Container] = []


class _Shape(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """As much as merging relies on. The API checks the rest."""

    api_version: str = ""
    kind: str = ""
    metadata: dict[str, Any] = {}
    spec: _Spec = msgspec.field(default_factory=_Spec)


def describe_pod(task: BaseOperator) -> str | None:
    """The value of `TaskSpec.pod`. Where there is no Kubernetes, `executor_config` is not looked at, as in Airflow."""
    if not task.executor_config or KUBERNETES not in runtime.current.settings.executor:
        return None
    try:
        return msgspec.json.encode(_request(task.executor_config), order="sorted").decode()
    except (TypeError, ValueError) as error:
        raise ValueError(f'executor_config of "{task.task_id}": {error}') from None


def _request(config: Any) -> PodRequest:
    _check_keys(config, _KEYS)
    template = os.fspath(config.get("pod_template_file") or "")
    if template and not (path := runtime.current.settings.dags_path / template).is_file():
        raise ValueError(f"there is no pod_template_file {path}")
    if config.get(_OLD) and config.get("pod_override"):
        raise ValueError(f'it has both "pod_override" and "{_OLD}"; move everything into pod_override')
    override = _plain(config.get("pod_override") or {}) or _from_old(config.get(_OLD) or {})
    try:
        msgspec.convert(override, _Shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"pod_override must be a V1Pod, or a dict as the API spells one: {error}") from None
    return PodRequest(template, override)


def _check_keys(given: Any, known: Any) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"expected a dict, not a {type(given).__name__}")
    for key in given.keys() - known:
        raise ValueError(f'"{key}" is not known{nearest(str(key), known) or "; say it in pod_override, as a V1Pod"}')


def _from_old(config: Any) -> dict[str, Any]:
    _check_keys(config, _OLD_PLACES)
    pod: dict[str, Any] = {}
    for key, place in _OLD_PLACES.items():
        if (value := _plain(config.get(key))) is None:
            continue
        if key == "envs" and isinstance(value, dict):
            value = [{"name": name, "value": str(text)} for name, text in value.items()]
        elif key == "image_pull_secrets" and isinstance(value, str):
            value = [{"name": name} for name in value.replace(",", " ").split()]
        *parents, last = place.split(".", 3)
        holder = pod
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[last] = value
    if base := pod.pop("base", None):
        pod.setdefault("spec", {})["containers"] = [{"name": BASE, **base}]
    return pod


def _plain(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_from_model)


def _from_model(value: Any) -> Any:
    if not hasattr(value, "attribute_map"):
        raise TypeError(f"a {type(value).__name__} cannot be part of a pod")
    return _client().sanitize_for_serialization(value)


@cache
def _client() -> Any:
    from kubernetes.client import ApiClient

    return ApiClient()
