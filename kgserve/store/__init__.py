"""The storage layer: settings, the database schema, queries, and the model registry."""
