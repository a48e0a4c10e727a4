"""A run is a stream's consecutive messages that each bring one new row, or one row's first label.

Handling such a message costs far more than its search, so a run is handled together. Its results and the
stream's state are exactly those that the messages would have given one by one. `plan.py` finds how many
messages make a run, `search.py` or `auto.py` predicts their rows, and `apply.py` does the rest.
"""
