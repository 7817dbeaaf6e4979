"""What an operator reads to find out why an answer was wrong. Pure: no I/O and no model call."""
