"""Pydantic schemas of request and response bodies."""
