"""Runs the benchmarks that are named, or all of them: `python -m benchmarks [NAME ...]`."""

import logging
import os
import platform
import sys

from benchmarks import (
    any_optimizer,
    checkpoints,
    closed_form,
    coordinate_check,
    depth,
    features,
    first_run,
    large,
    layers,
    prediction,
    recipes,
    row_order,
    sampled_features,
    sampled_kernel,
    stepped,
    tables,
    text,
    training,
    transfer,
)

ALL = (
    first_run.first_run,
    closed_form.sweep,
    closed_form.whole_run,
    training.flop_rate,
    training.many_members,
    training.late_times,
    closed_form.scaling,
    closed_form.large,
    stepped.stepped,
    large.agreement,
    large.against_exact,
    large.against_cholesky,
    large.two_processes,
    large.tenth,
    large.whole_set,
    large.classifier,
    recipes.twins,
    recipes.exponents,
    recipes.path_headroom,
    sampled_features.known_kernels,
    sampled_features.adam_on_images,
    sampled_features.adam_on_modules,
    features.extrapolation,
    features.regimes,
    transfer.transfer,
    transfer.best_rate_coverage,
    coordinate_check.planted_mistakes,
    any_optimizer.any_optimizer,
    layers.layers,
    layers.wide_layers,
    depth.depth_rule,
    depth.depth_twins,
    prediction.forecast,
    prediction.prediction,
    sampled_kernel.sampled_layers,
    sampled_kernel.module_as_written,
    sampled_kernel.sgd_on_gated,
    sampled_kernel.sgd_on_attention,
    sampled_kernel.two_heads,
    sampled_kernel.uniform_inputs,
    sampled_kernel.sampled_speed,
    row_order.row_order,
    tables.tables,
    text.transformer_run,
    text.long_text,
    text.transformer_twins,
    text.own_transformers,
    checkpoints.checkpoint_formats,
    checkpoints.one_seed,
    checkpoints.many_checkpoints,
)

if __name__ == "__main__":
    logging.getLogger("ntk_vs_finite").setLevel(logging.ERROR)
    named = {benchmark.__name__: benchmark for benchmark in ALL}
    if unknown := set(sys.argv[1:]) - set(named):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. There are {', '.join(named)}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in sys.argv[1:] or named:
        print(f"{name}: {named[name]()}", flush=True)
