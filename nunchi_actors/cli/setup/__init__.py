"""The commands that write and check a configuration: `init`, `doctor` and `probe`."""
