"""One module for each `trainer` command. Each defers its slow imports, so that `--help` is fast."""
