"""`run`: its options (`command`), the process that they start, and the `console` in it."""
