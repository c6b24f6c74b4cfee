"""The five actors. None imports another: they share only `messages`."""
