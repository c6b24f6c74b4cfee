"""The back ends that take an agent's turn."""
