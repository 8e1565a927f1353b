"""A run's plan: what it trains, and which limits it is compared with."""

import dataclasses
from typing import Self

from ntk_vs_finite import config, limits
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import widths
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.observed import Observed
from ntk_vs_finite.training.setup import TrainingSetup


@dataclasses.dataclass(frozen=True)
class Plan:
    """The decisions of one run. The stages of `experiment` hand each part to the code that uses it.

    Attributes:
      settings: The config, with its unset variances filled in.
      rules: The details of training that have changed between releases, as this run began them.
      setup: What is trained, and how.
      limits: What the networks are compared with.
      observed: What was known of the user's code when the plan was made.
    """

    settings: config.Settings
    rules: config.Rules
    setup: TrainingSetup
    limits: limits.LimitChoice
    observed: Observed

    @classmethod
    def from_config(
        cls, settings: config.Settings, rules: config.Rules, observed: Observed | None = None
    ) -> Self:
        """Makes the plan. It loads no data and runs none of the user's code, so it is quick.

        Args:
          settings: The checked config.
          rules: The result of `Folder.rules` for the run's folder.
          observed: What is known of the user's code. Without it the plan serves only to refuse a
            bad config early, and `observing` or `as_trained` gives the one to carry out.

        Raises:
          UserError: For settings that cannot work together.
        """
        settings = config.with_defaults(settings, rules)
        observed = observed or Observed()
        setup = TrainingSetup.from_config(settings, rules, observed)
        choice = limits.choose(settings, rules, setup)
        if not settings.finite.widths and not choice.includes(limits.GradientFlow):
            reason = choice.by_name[limits.GradientFlow.name].why_not()
            raise UserError(
                "finite.widths is empty, which asks for the limit in closed form alone, and this "
                f"run has none: {reason}. Give a width, or use the ntk parameterisation with the "
                "squared objective and sgd, momentum or flow."
            )
        setup = dataclasses.replace(
            setup,
            linearized=choice.includes(limits.Linearized),
            pools_neurons=choice.includes(limits.Extrapolated),
        )
        return cls(settings, rules, setup, choice, observed)

    def observing(self, observed: Observed) -> Self:
        """Returns the plan for the same config, given what the user's code was seen to do."""
        observed = observed._replace(data_size=observed.data_size or self.observed.data_size)
        return self.from_config(self.settings, self.rules, observed)

    def with_data(self, data: Dataset) -> Self:
        """Returns the plan for the same config, given the size of the data, which a model needs."""
        size = widths.data_size(self.setup, DataSummary.from_dataset(data))
        return self.observing(self.observed._replace(data_size=size))

    def as_trained(self, folder: Folder) -> Self:
        """Returns the plan for the same config, given what training has noted in the folder."""
        return self.observing(widths.observed(self.setup, folder))
