"""The commands that read the journal: `turns`, `why`, `receipts` and `verify`."""
