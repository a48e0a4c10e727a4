"""The rows that a stream remembers: the batches that it holds, and the window that it searches."""
