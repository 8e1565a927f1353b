"""The report of one run: its figures, its page and its last lines in the terminal."""
