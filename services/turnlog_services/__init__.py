"""The services. Each is a thin process around the library, and they meet only at the broker."""
