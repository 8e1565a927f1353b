"""Whether the user's code is still that with which a folder was begun. The folder holds none."""

import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite.restore import Restorer
from ntk_vs_finite.models import probing
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.study import Study


def fingerprint(study: Study, data: Dataset, folder: WidthFolder) -> probing.Fingerprint:
    outputs = study.recipe.objective.outputs(data)
    network = study.model.network(folder.width, outputs, folder.weight_variance)
    return probing.fingerprint(network, data.train.x)


def check(study: Study, data: Dataset, run: Folder) -> None:
    """Refuses code that computes anything else than the folder's networks did."""
    if study.model.missing_code():
        return
    for width in study.settings.finite.widths:
        folder = WidthFolder(run, study.weight_variances[0], width)
        header = folder.header()
        if header is None or not (header.fingerprint or study.model.has_own_code):
            continue
        changed = []
        if header.fingerprint:
            changed = probing.differences(header.fingerprint, fingerprint(study, data, folder))
        if changed := changed or _unlike_the_record(WidthRecord(study, folder, header), data):
            raise UserError(
                f"The network, {study.model.description}, is not the one that {run.path} was begun "
                f"with: at width {values.first_width(width)} its {' and '.join(changed)} differ. "
                "Use a new --workdir."
            )


def _unlike_the_record(record: WidthRecord, data: Dataset) -> list[str]:
    """What the last parameters, measured again, give otherwise than they did in training."""
    group = record.groups()[0]
    for step in reversed(group.states()):
        if (saved := checkpoints.read(group.measurement(step))) is None:
            continue
        again = Restorer(record.study, data).measure(
            group, step, frozenset(saved) & {"fisher_trace"}
        )
        if again is not None:
            parts = {"train": "outputs", "fisher_trace": "gradients"}
            shared = (name for name in parts if name in saved)
            return [
                parts[n] for n in shared if not probing.close(again[n], np.asarray(saved[n]), 1e-3)
            ]
    return []
