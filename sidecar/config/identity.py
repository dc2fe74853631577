"""A workload's identity, which is a SPIFFE ID."""

import re
from typing import Final

TRUST_DOMAIN: Final = "cluster.local"
_ACCOUNT: Final = re.compile(r"spiffe://[^/]+/ns/([^/]+)/sa/([^/]+)")


def spiffe_id(namespace: str, account: str) -> str:
    return f"spiffe://{TRUST_DOMAIN}/ns/{namespace}/sa/{account}"


def account_of(identity: str) -> tuple[str, str] | None:
    """Its namespace and service account, if it names them. The handshake has checked the trust domain."""
    found = _ACCOUNT.fullmatch(identity)
    return None if found is None else (found[1], found[2])
