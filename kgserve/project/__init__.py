"""The Python API: `kgserve.open_project` imports, trains and recommends in the calling process."""
