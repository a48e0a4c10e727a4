"""Kafka clients and topics, sending and reading, and the embedded broker."""
