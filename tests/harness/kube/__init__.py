"""A real Kubernetes control plane on loopback, with nodes that exist only in its API."""
