"""Connections to chat services. Each loads only when a configuration names it."""
