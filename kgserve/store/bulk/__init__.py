"""Bulk import from Polars frames. The server never imports this package."""
