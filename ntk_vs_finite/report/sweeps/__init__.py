"""The report of a sweep: its figures, its page and its last lines in the terminal."""
