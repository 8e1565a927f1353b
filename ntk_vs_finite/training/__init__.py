"""The recipe that finite networks and their limit both follow: objective, optimiser, steps."""
