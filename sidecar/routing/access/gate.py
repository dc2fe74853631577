"""What a server does with a request before it has a route: lets it in or not, and names its caller."""

from sidecar.routing.access.caller_header import CALLER_HEADER, name_caller, remove_header
from sidecar.routing.access.control import first_to_refuse
from sidecar.routing.destination import Destination
from sidecar.routing.exchange import TCP, Downstream, Request
from sidecar.routing.reasons import FORBIDDEN
from sidecar.telemetry.counters import RouteStats, count_identity


def admit(destination: Destination, caller: Downstream, request: Request, now: float) -> bool:
    if request.names_caller:
        remove_header(request, CALLER_HEADER)
    if destination.access is None:
        return True
    grants = destination.access.grants_for(request)
    refusing = first_to_refuse(grants, caller.identity, caller.peer)
    if refusing is not None:
        destination.runtime.refusals.add(destination.config.service, refusing, caller, now)
        return False
    if caller.identity and request.protocol != TCP and any(grant.callers is not None for grant in grants):
        name_caller(request, caller.identity)
    return True


def admit_in_shadow(
    destination: Destination, caller: Downstream, request: Request, stats: RouteStats, now: float
) -> bool:
    """Only counts, and says who."""
    if destination.shadow_access is None:
        return True
    refusing = first_to_refuse(destination.shadow_access.grants_for(request), caller.identity, caller.peer)
    if refusing is not None:
        stats.count_shadow(refusing.policy, FORBIDDEN.name)
        count_identity(stats.shadow_forbidden, caller.identity)
        destination.runtime.shadow_refusals.add(destination.config.service, refusing, caller, now)
    return refusing is None
