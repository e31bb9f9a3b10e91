"""The HTTP service and the `kgserve` program."""
