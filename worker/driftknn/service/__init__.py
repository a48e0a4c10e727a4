"""The worker. Start reading at worker.py, then consumer_loop.py, pipeline.py and commit.py."""
