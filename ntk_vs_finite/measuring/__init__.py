"""Measures one finite network from its parameters and the data, whoever trained it.

- `measurement.measure` is the one function that training, restoring and importing all call.
- `network` holds what it takes: a network, and its parameters at some step.
- `chunks` holds the data, split up so that a pass over it fits in memory.
- `features` and `curvature` compute the measurements of hidden layers and of the Hessian.
"""
