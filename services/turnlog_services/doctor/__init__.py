"""Checks of an installation. `turnlog doctor` runs all, and `serve` those of NATS."""
