"""What a user asks to import, and the data that goes with it."""

import dataclasses
import os
from typing import Any

from numpy.typing import ArrayLike

from ntk_vs_finite import config
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.importing import description
from ntk_vs_finite.importing.checkpoints.loader import Predict
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.setup import RECORDED


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `from_checkpoints` beside the config and the folder. It describes them."""

    checkpoints: str | os.PathLike
    train: Pair | None = None
    test: Pair | None = None
    item: str | None = None
    predict: Predict | None = None
    batches: ArrayLike | None = None
    rate_factor: description.RateFactor | None = None

    def __post_init__(self) -> None:
        if self.predict is not None and not callable(self.predict):
            raise UserError(
                "predict must be a function, which is called as predict(path, width, x)."
            )
        if self.predict is not None and self.item is not None:
            raise UserError(
                "item says where a module's parameters are, and predict loads the checkpoints by "
                "itself. Give only one of the two."
            )
        if not isinstance(self.item, str | None):
            raise UserError(f"item must be a name such as 'params', but is {self.item!r}.")

    def load_data(self, settings: config.DataSettings, plan: Plan, folder: Folder) -> Dataset:
        """Returns the user's arrays, or else the data of the config's source or of the folder.

        Args:
          settings: The `data` section of the config, as the user gave it.
          plan: The result of `description.initial_plan`.
          folder: The run's folder.
        """
        # Of a long text a sample will do, unless the batches or the user's function need it all.
        whole = not plan.setup.recipe.batch_size or self.batches is not None or bool(self.predict)
        if self.train is not None:
            return description.load_data(plan, self.train, self.test, whole)
        if self.test is not None:
            raise UserError("There are test arrays but no training arrays. Pass train=(x, y) too.")
        if settings.name == RECORDED:  # The config is that of the folder.
            return folder.data()
        return description.load_source(plan, settings, whole)

    def inputs(self, data: Dataset) -> dict[str, Any]:
        """Returns the `x` of each split for `predict`: the user's own objects, if there are any."""
        if isinstance(self.train, tuple) and isinstance(self.test, tuple):
            return {"train": self.train[0], "test": self.test[0]}
        return {split: data.without_added_axis().split(split).x for split in SPLITS}
