"""The routes with which an operator finds out why an answer was wrong."""

from litestar.handlers import HTTPRouteHandler

HANDLERS: list[HTTPRouteHandler] = []
