"""Shows, with no privilege, that the rules are loaded for this process's user."""

import socket
from typing import Final

from sidecar.intercept.rules import SOURCE_REWRITE_MARK

_PRETENDED_CALLER: Final = "127.0.0.2"
_PROOF_SECONDS: Final = 2.0


def rules_are_loaded() -> bool:
    """Tries the swap of addresses, on loopback. The rest of the table came in the same transaction."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as probe:
        listener.settimeout(_PROOF_SECONDS)
        probe.settimeout(_PROOF_SECONDS)
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, SOURCE_REWRITE_MARK)
        probe.bind(("127.0.0.1", 0))
        if probe.connect_ex((_PRETENDED_CALLER, listener.getsockname()[1])) != 0:
            return False
        connection, peer = listener.accept()
        connection.close()
        return bool(peer[0] == _PRETENDED_CALLER)
