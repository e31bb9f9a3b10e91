"""Training: fitting a version on a snapshot of the store, checking it and publishing it."""
