"""Makes the tables of a sweep from those of its runs."""
