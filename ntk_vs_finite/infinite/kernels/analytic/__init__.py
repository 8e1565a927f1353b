"""The exact kernels of the built-in layers, from the formulas in neural-tangents' `stax`."""
