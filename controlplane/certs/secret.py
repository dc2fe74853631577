"""Reads and writes the files of a Secret that the control plane keeps."""

import logging
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from typing import TypeVar

from controlplane.kube.api import Api, Object
from controlplane.kube.watch import ObjectWatch

# Annotations by which a user asks for something. Each is removed when it has been done.
ROTATE = "spillway.dev/rotate"
RENEW = "spillway.dev/renew"
REVOKE = "spillway.dev/revoke"

_T = TypeVar("_T")
_log = logging.getLogger("spillway")


def files_of(secret: Object) -> dict[str, bytes]:
    return {name: b64decode(text or "") for name, text in (secret.get("data") or {}).items()}


def load(secret: Object | None, decode: Callable[[Mapping[str, bytes]], _T], warning: str) -> _T | None:
    """None if it is missing or damaged. Damage is logged as `warning`."""
    if not secret:
        return None
    try:
        return decode(files_of(secret))
    except ValueError as error:
        _log.warning(warning, extra={"fields": {"cause": str(error)}})
        return None


def requests_in(secret: Object | None) -> set[str]:
    return {ROTATE, RENEW, REVOKE}.intersection(secret["metadata"].get("annotations", ()) if secret else ())


def asks_for_rotation(secret: Object | None) -> bool:
    return ROTATE in requests_in(secret)


async def save(
    api: Api, watch: ObjectWatch, name: str, files: Mapping[str, bytes], answered: bool = True
) -> None:
    """Over the version that `watch` has, less its requests if `files` has `answered` them."""
    secret = watch.item
    metadata: Object = secret["metadata"] if secret else {"name": name}
    done = requests_in(secret) if answered else set()
    annotations = {key: value for key, value in metadata.get("annotations", {}).items() if key not in done}
    body = {
        **(secret or {"apiVersion": "v1", "kind": "Secret"}),
        "metadata": {**metadata, "annotations": annotations},
        "data": {file: b64encode(content).decode() for file, content in files.items()},
    }
    if secret:
        await api.update(watch.path, body)
    else:
        await api.create(watch.collection, body)
