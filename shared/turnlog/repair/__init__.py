"""Comparing Postgres with the log, and rebuilding it from the log."""
