"""Evaluating a version through the pipeline that serves it. This package trains nothing."""
