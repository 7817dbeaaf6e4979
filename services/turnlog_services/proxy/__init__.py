"""The recording proxy: passes another program's requests on to its provider, and logs them."""
