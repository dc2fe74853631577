"""Mutual TLS: this sidecar's certificate, the rules for its peers', and the handshake."""
