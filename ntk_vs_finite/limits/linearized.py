"""Compares each trained network with its own linearisation in the parameters.

A member, which is one network of an ensemble, is usually compared with its twin: the infinitely
wide network that starts from the same outputs and takes the same steps. A twin needs the model's
infinite-width kernel. Where there is none, the member's linearisation takes its place.
"""

from collections.abc import Iterator

from ntk_vs_finite.limits.base import (
    Limit,
    LimitInputs,
    LimitSnapshot,
    LimitSolution,
    Role,
    Wording,
)


class Linearized(Limit):
    """The first-order expansion of each member about its initial parameters, trained like it.

    Training saves its measurements beside the member's, so `solve` only has to read them. The base
    class, `Limit`, documents the interface.
    """

    name = label = counterpart = "linearized"

    def why_not(self) -> str | None:
        """Returns why the run can have no linearisations, as a clause, or None if it has them."""
        setup = self.problem.setup
        if setup.recorded:
            return "it must be trained beside the networks, and these were trained elsewhere"
        if setup.model.has_train_mode:
            return "model.module acts differently in training, as with BatchNorm or Dropout"
        return (
            None
            if self.wanted
            else "it is trained only in a run that is begun with finite.linearized=True"
        )

    @property
    def requested_by(self) -> str | None:
        """The config key that asks for linearised networks, or None if that key is off."""
        return "finite.linearized" if self.problem.setup.finite.linearized else None

    @property
    def wanted(self) -> bool:
        """Whether the config asks for linearisations, or they are needed in place of twins."""
        setup = self.problem.setup
        replaces_twins = setup.model.compared_with_linearization and not self.problem.kernel
        return setup.finite.linearized or (setup.eval_times.timed and replaces_twins)

    @property
    def role(self) -> Role:
        """Marks these networks as having a finite width, so that they are not drawn as a limit."""
        return Role.SAME_WIDTH

    @property
    def wording(self) -> Wording | None:
        """The report's words for this comparison, or None if the report does not make it."""
        if self.problem.setup.model.rich:  # Such networks are built to leave their linearisation.
            return None
        return Wording(
            title="Networks against their own linearisations",
            phrase="its linearisation",
            meaning="Each network is compared with its own linearisation: its first-order "
            "expansion in its parameters, trained in the same way. That has the same width, and is "
            "no limit.",
            distance="RMS of member − linearized",
        )

    @property
    def by_width(self) -> bool:
        """Whether each width has its own linearised networks, which it always has."""
        return True

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        """Reads the saved measurements of the linearisations, and yields one solution per width."""
        for ensemble in inputs.ensembles:
            record, snapshots = ensemble.record, []
            steps = [step for step in record.eval_steps if inputs.only_step in (None, step)]
            notes: list[str] = []
            for step in steps:
                now, read_notes = record.read(step, linearized=True)
                notes += read_notes
                if now is not None:
                    tau = record.schedule.eval_steps[step]
                    snapshots.append(LimitSnapshot(step, tau, counterparts={ensemble.width: now}))
            if len(snapshots) < len(steps):
                notes.append(self._note_on_missing_steps(record.folder.title))
            yield LimitSolution(snapshots, ensemble.width, notes=notes)

    def _note_on_missing_steps(self, title: str) -> str:
        if self.problem.setup.finite.allow_unstable:
            return (
                f"{title}: its linearisation has overflowed or is unfinished, so its later rows "
                "are left out."
            )
        return (
            f"{title}: its linearisation is unfinished. Run the training command again to complete "
            "it."
        )
