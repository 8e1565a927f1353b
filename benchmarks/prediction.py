"""Does the power law that is fitted to narrow networks foretell a wide one?"""

import tempfile

import pandas as pd

import ntk_vs_finite
from ntk_vs_finite import config
from ntk_vs_finite.analysis import convergence, table
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.study import Study

_LAST = "quantity == 'output_rms' and split == 'test' and tau == 10"


def trained(seed: int, widths: tuple[int, ...], workdir: str) -> pd.DataFrame:
    keys = {"seed": seed, "data.seed": seed, "taus": 10, "finite.widths": widths}
    keys |= {"finite.members": 16, "finite.measure": ()}
    settings = config.parse(ntk_vs_finite.get_config("gaussian"), keys)
    run = ntk_vs_finite.run(config.to_dict(settings), workdir, mode="train")
    return table.build(Study.of(settings), run.data.canonical(), Folder.at(workdir))[0]


def prediction() -> str:
    errors = []
    for seed in range(10):
        with tempfile.TemporaryDirectory() as workdir:
            narrow = trained(seed, (32, 64, 128, 256), workdir)
            law = convergence.verdicts(narrow, 16, 0.05, 1.0).query(_LAST).iloc[0]
            wide = trained(seed, (32, 64, 128, 256, 1024), workdir).query(_LAST).iloc[-1]
        errors.append(law.amplitude * 1024**law.exponent / wide.value - 1)
    within = sum(abs(error) <= 0.25 for error in errors)
    return f"{within} of 10 within 25%: {', '.join(f'{error:+.0%}' for error in errors)}"
