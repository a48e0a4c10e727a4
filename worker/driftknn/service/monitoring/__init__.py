"""What the worker shows of itself: metrics, health checks and the report of a stall."""
