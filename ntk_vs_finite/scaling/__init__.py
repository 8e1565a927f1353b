"""NTK and μP scaling for any module, under any optimiser.

There is no table of layer types. We measure how each parameter tensor's gradient, and the effect
of its update, grow with the width of untrained networks, and then cancel that growth.
"""
