"""The rules of training that a run keeps from the release that began it."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Rules:
    """The choices that have changed between releases, and that shape what training saves.

    They are not config keys. A new run takes the defaults below. A run that an earlier release
    began keeps that release's rules when it resumes or grows, so that its table never mixes two.

    Attributes:
      scheme_variances: Whether unset variances are those of the named parameterisation. Otherwise
        they are 1.5 and 0.01 under all of them.
      cross_entropy_rate_from_kernel: Whether plain cross-entropy under `ntk` takes one learning
        rate, from the kernel. Otherwise each width takes it from its own first network.
      path_chords: Whether the path of full-batch descent is measured along chords that are evenly
        spaced in log time. Otherwise every step counts.
      inferred_layers: Whether a user's module that sows no hidden layer has them taken from its
        submodules. Otherwise it has none.
      measured_scaling: Whether exponents are measured, to rescale a module or an optimiser under
        `ntk` and `mup`, and to take a module's learning rate and time scale from its kernel.
        Otherwise a module trains as written, at its first network's rate. Optimisers then act as
        written under `ntk`, and under `mup` all that are not linear are scaled as Adam is.
      fisher_trace_for_any_objective: Whether the networks' Fisher trace is measured under every
        objective. Otherwise it is measured only under the squared loss.
      sampled_kernels: Whether `infinite.kernel=auto` samples a kernel that has no formula.
        Otherwise a module is compared with its own linearisation.
      uniform_pytorch: Whether the `pytorch` parameterisation draws uniformly, as PyTorch does.
        Otherwise its weights are Gaussian.
      inferred_tokens: Whether integer inputs stay token ids for a module that uses them as indices,
        where `data.tokens` is unset. Otherwise they are floats, like any other inputs.
      any_mode_argument: Whether a module's `training`, `is_training` or `deterministic` argument is
        set, as `train` is. Otherwise it keeps its default.
      nested_params: Whether a user's optimiser sees an NNX module's parameters as nested dicts.
        Otherwise it sees one flat dict, with names such as `hidden/kernel`.
    """

    scheme_variances: bool = True
    cross_entropy_rate_from_kernel: bool = True
    path_chords: bool = True
    inferred_layers: bool = True
    measured_scaling: bool = True
    fisher_trace_for_any_objective: bool = True
    sampled_kernels: bool = True
    uniform_pytorch: bool = True
    inferred_tokens: bool = True
    any_mode_argument: bool = True
    nested_params: bool = True
