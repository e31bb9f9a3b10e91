"""One file per model, with its config, loss and export. registry.py lists the models."""
