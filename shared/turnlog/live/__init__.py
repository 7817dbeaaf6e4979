"""Conversations as they are now: loaded from Postgres and the log, and kept current."""
