"""Data whose inputs are token ids: reading a text, and cutting it into sequences."""
