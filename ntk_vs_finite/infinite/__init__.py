"""The infinite ensemble of infinitely wide networks: kernels, spectrum, closed form, twins."""
