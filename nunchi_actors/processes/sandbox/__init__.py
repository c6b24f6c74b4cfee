"""`network = "llm_only"`: a program in namespaces of its own, with our proxy as its one way out."""

from .addresses import Address
from .ledger import Ledger, open_ledger
from .sandbox import Sandbox
from .settings import NetworkKeys

__all__ = ["Address", "Ledger", "NetworkKeys", "Sandbox", "open_ledger"]
