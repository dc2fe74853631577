"""Who may call, and how a policy names a caller."""

import ipaddress
import reprlib
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from sidecar.policy.values import DnsLabel, Model

_IPV4_MAPPED = ipaddress.IPv6Network("::ffff:0:0/96")


def _network(text: str) -> str:
    try:
        written = ipaddress.ip_interface(text)
    except ValueError:
        written = None
    if written is None or "%" in text:
        raise ValueError(f"{reprlib.repr(text)} is not a network; write one like 10.0.8.0/24 or fd00:8::/64")
    network = written.network
    if written.ip != network.network_address:
        raise ValueError(
            f"{text} has bits beyond its prefix; write {network}, or {written.ip} for one address"
        )
    if isinstance(network, ipaddress.IPv6Network) and network.subnet_of(_IPV4_MAPPED):
        plain = f"{network.network_address.ipv4_mapped}/{network.prefixlen - _IPV4_MAPPED.prefixlen}"
        raise ValueError(f"{text} is a network of IPv4; write {plain}")
    return text


Network = Annotated[str, Field(max_length=49), AfterValidator(_network)]
AccountName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]


class Principal(Model):
    """Some callers: a service account, a namespace or a network."""

    service_account: AccountName | None = Field(
        default=None, description="In the policy's namespace, unless `namespace` is set too."
    )
    namespace: DnsLabel | None = Field(default=None, description="Alone, all of its service accounts.")
    network: Network | None = Field(
        default=None, description="A CIDR block or one address. It matches the socket's peer."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("names no caller; set serviceAccount, namespace or network")
        if self.network is not None and len(self.model_fields_set) > 1:
            raise ValueError("network stands alone; put serviceAccount or namespace in an entry of its own")
        return self


Principals = Annotated[list[Principal], Field(max_length=256)]


class Access(Model):
    """Refuses the callers that it does not allow, before any other guard."""

    allow: Principals | None = Field(
        default=None, description="Any of these may call. Unset, any caller with an identity. Empty, nobody."
    )
