"""Ensembles of real networks: their steps, their training, and the devices that they run on."""
