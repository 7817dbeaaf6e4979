"""Traces, as one more projection of the log. Only `config` is imported while they are off."""
