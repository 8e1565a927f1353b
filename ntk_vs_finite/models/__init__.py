"""The networks that a run trains, as one family for all widths.

- `model` has the interface, `Model`, through which the rest of the package sees a family.
- `layered` implements it for networks made of the built-in `layers/`, which have analytic kernels.
- `user/` implements it for a user's own Flax module.
- `transformer` is a built-in Flax module, which is treated as a user's own is.
- `parameterizations` says how the built-in layers are initialised and scaled with width.
- `branches` says how residual branches are scaled with depth, and `residual_growth` notices when
  they should be.
- `forward`, `jacobian` and `probing` evaluate any one network, whichever model built it.
"""
