"""Scripted conversations: `playing` turns a `script` into `takes`, and `grading` reads those."""
