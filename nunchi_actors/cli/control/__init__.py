"""The commands that act on the running process, through its control socket."""
