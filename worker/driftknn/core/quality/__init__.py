"""What a stream reports about its predictions: scores, drift signals and explanations."""
