"""All that touches JetStream."""
