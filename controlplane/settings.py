"""The control plane's configuration, from SPILLWAY_* variables."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from controlplane.dashboard import PORT
from sidecar.policy.values import DnsLabel, Port


class EnvironmentSettings(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"SPILLWAY_{name.upper()}", frozen=True)

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Raises ValueError, which names the variables and none of their values."""
        try:
            return cls.model_validate(dict(environment))
        except ValidationError as error:
            raise ValueError(
                "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
            ) from None


class Settings(EnvironmentSettings):
    namespace: DnsLabel
    pod_name: str = Field(min_length=1)
    name: DnsLabel = "spillway"  # of the Service, the Lease and the webhook configurations
    redis_gateway: DnsLabel | None = None  # the name of its Service
    issuer_secret: str | None = Field(default=None, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    tls_port: Port = 8443
    metrics_port: Port = 15014
    local_port: Port = 15080
    dashboard_port: Port = PORT
