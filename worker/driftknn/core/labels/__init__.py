"""The rows that wait for labels, and the join that finds them when labels arrive."""
