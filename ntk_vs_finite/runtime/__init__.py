"""The processes, devices and memory that a run has to work with."""
