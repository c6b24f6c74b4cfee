"""Scripted conversations. `stage` plays a `script` and yields `takes`; `grading` reads those."""
