"""Training solved mode by mode, with the modes that block Lanczos finds in a large kernel."""
