"""A real nats-server and a real Postgres on loopback, for development and tests."""

from turnlog_services.servers.server import Server
from turnlog_services.servers.servers import Servers

__all__ = ["Server", "Servers"]
