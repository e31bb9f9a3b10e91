"""Readers that turn files and typed frames into table sources."""
