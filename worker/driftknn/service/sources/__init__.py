"""Sources: they read a user's own event and label topics, and write a stream's messages to the input."""
