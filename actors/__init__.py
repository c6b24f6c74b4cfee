"""The five actors of a room, and their messages. A helper is named after its one owner."""
