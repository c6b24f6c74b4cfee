"""The `scenes` command: its options, and playing and grading a run."""
