"""Parsers for the text of a column: ids, lists, numbers and timestamps."""
