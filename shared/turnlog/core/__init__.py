"""The rules: events, the lifecycle, decisions, the fold and the views. No I/O, no clock."""
