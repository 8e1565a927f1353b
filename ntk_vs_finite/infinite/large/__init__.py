"""The limit on whole data sets, where the kernel is only ever multiplied by vectors."""
