"""The predictors, which classify a batch from the window, with their distances and their vote."""
