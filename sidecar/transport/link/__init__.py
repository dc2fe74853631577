"""Links: all connections from one sidecar to one address of another, over one connection of mutual TLS."""
