"""The `replay` command: its options, who they seat in the log, and its printed results."""
