"""What stands in for an `access` guard that this sidecar should have, and has not: it lets nobody in."""

from functools import cache
from typing import Any

from sidecar.policy.destination import DestinationSpec, Layer


@cache
def _closing_layer() -> Layer:
    # No namespace has a dot. All policies of the narrowest scope must allow a caller, so none overrides it.
    spec: dict[str, Any] = {"server": {"access": {"allow": []}}}
    return Layer.model_validate(
        {"namespace": "spillway.dev", "name": "fail-closed", "scope": "Port", "spec": spec}
    )


def closed(spec: DestinationSpec) -> DestinationSpec:
    if _closing_layer() in spec.layers:
        return spec
    return spec.model_copy(update={"layers": [*spec.layers, _closing_layer()]})


def has_access(spec: DestinationSpec) -> bool:
    return any(layer.spec.has_access() for layer in spec.layers)


def lacks_access(spec: DestinationSpec, raw: dict[str, Any]) -> bool:
    """Whether a policy of `raw` enforces access, and `spec` has no version of it that does."""
    held = {(layer.namespace, layer.name) for layer in spec.layers if layer.spec.has_access()}
    return any(
        (each["namespace"], each["name"]) not in held and _asks_for_access(each["spec"])
        for each in raw.get("layers", ())
    )


def _asks_for_access(spec: dict[str, Any]) -> bool:
    """Of a policy that may be too new to validate."""
    sections = (part.get("server") or {} for part in (spec, *(spec.get("routes") or ())))
    return spec.get("mode") != "Shadow" and any(section.get("access") is not None for section in sections)
