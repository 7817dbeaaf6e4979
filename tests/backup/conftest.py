from tests.crashes.conftest import ledger

__all__ = ["ledger"]
