"""Who may call. That is decided before the chain, and apart from the route of the other guards."""
