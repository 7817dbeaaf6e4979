"""The dispatcher: claims queued calls, runs their tools, and records what became of them."""
