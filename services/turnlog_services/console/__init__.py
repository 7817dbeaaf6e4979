"""The console: pages rendered on the server from the view, served by the gateway."""
