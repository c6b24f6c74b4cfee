"""The supervisor, and the two trees built from it: a room and the runtime."""
