"""Ingest: claims requested turns, calls the provider, and writes its stream to the log."""
