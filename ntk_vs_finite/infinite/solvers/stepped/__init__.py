"""Training simulated one update at a time, for any objective and any batches."""
