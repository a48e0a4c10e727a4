"""What an operator's commands do: read the committed state, send control messages, and redrive."""
