"""One description of a network, read as a Flax module and as a neural-tangents kernel."""
