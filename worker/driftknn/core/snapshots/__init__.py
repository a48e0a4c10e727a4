"""Moving a model: out of a learner, into a new one, and into a stream that has rows and totals of its own."""
