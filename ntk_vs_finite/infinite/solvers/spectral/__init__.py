"""Training solved mode by mode, from one eigendecomposition of the NTK."""
