"""The formats of the records on the topics: messages, outputs and state. No Kafka calls."""
