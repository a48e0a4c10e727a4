"""Metrics, health checks and the report of a stall. The rest of the service passes its figures in."""
