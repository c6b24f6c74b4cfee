"""Speed and memory, measured through the public API. Nothing here is a test."""
