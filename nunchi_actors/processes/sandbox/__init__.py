"""`network = "llm_only"`: a program in namespaces of its own, with our proxy as its one way out."""

from .ledger import Ledger, open_ledger
from .proxy import Address
from .sandbox import NetworkKeys, Sandbox

__all__ = ["Address", "Ledger", "NetworkKeys", "Sandbox", "open_ledger"]
