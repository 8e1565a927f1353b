"""Each cost beside a peer's, measured in one run. `make bench` runs them all."""
