"""Styles, templates and charts shared by the console and the evaluation report."""
