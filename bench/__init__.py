"""turnlog's benchmarks (Linux only). See docs/performance.md."""
