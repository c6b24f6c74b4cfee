"""Training the local gate. It needs the `train` extra; nothing else imports it."""
