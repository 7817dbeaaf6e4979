"""turnlog's benchmarks (Linux only). See README.md in this folder."""
