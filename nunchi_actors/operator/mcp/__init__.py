"""`nunchi-trio mcp` and its other end in the running process."""

SOCKET_NAME = "mcp.sock"  # Not the control socket: nothing here can approve or stop.
MAX_REQUEST_BYTES = 8 * 1024 * 1024
