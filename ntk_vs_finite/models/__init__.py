"""The networks: one description read as Flax and as stax, or a user's module."""
