"""MCP servers as tools. Only `server` is imported by an app that has none."""
