"""Both sides through the same estimators, into one table, and the power laws read from it."""
