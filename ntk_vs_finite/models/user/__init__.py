"""A user's own Flax module, Linen or NNX, as a `Model`."""
