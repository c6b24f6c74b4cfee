"""Decisions as pure functions and tables. Nothing here waits, reads a clock or does I/O."""
