"""A package, so that its control plane stops before the other tests begin."""
