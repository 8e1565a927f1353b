"""What finite networks and their limits both follow: objective, optimiser and schedule."""
