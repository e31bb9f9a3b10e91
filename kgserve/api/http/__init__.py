"""HTTP infrastructure: authentication, errors, limits, logging, metrics and middleware."""
