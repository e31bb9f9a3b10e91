"""The torch modules that turn interactions and attributes into embeddings."""
