"""The demo: a billing agent, and the script that stands in for its model."""
