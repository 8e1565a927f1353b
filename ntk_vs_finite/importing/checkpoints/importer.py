"""The stages of an import: find the checkpoints, check the config, measure, analyse and report."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np

from ntk_vs_finite import config, experiment, preflight
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.finite import identity
from ntk_vs_finite.importing import audit, description, recorded_run
from ntk_vs_finite.importing.checkpoints import reading, replay
from ntk_vs_finite.importing.checkpoints.errors import Misfit, Unreadable
from ntk_vs_finite.importing.checkpoints.loader import FunctionLoader, Loader
from ntk_vs_finite.importing.checkpoints.module import ModuleLoader
from ntk_vs_finite.importing.checkpoints.origin import Origin
from ntk_vs_finite.importing.checkpoints.pattern import Listing, Pattern
from ntk_vs_finite.importing.checkpoints.request import Request
from ntk_vs_finite.importing.coverage import Coverage
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.importing.recorded_run import RecordedRun
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.results import Run
from ntk_vs_finite.runtime import job, root_logger
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.batches import GivenBatches

log = logging.getLogger(__name__)


@root_logger.preserved()
def execute(settings: config.Settings, folder: Folder, request: Request) -> tuple[Run, str | None]:
    """Imports a user's checkpoints into a folder, and writes its tables and its report.

    Returns:
      The run, and its summary for the terminal.

    Raises:
      UserError: As `from_checkpoints` describes.
    """
    if job.size() > 1:
        raise UserError("Checkpoints are imported by one process, outside any jax.distributed job.")
    with explaining_disk_errors():
        pattern = Pattern.parse(request.checkpoints)
        listing = pattern.find()
        log.info(listing.describe())
        saved = _saved_origin(folder)
        run, batches = _describe(settings, folder, request, listing)
        origin = _origin(run, request, pattern, saved)
        if origin.needs_replay(listing, run.rate):
            run, origin = _checked_by_replay(run, origin, listing)
        run.open(batches)
        with folder.locked():
            origin.write(folder)
            try:
                skipped = _read(run, listing, _loaders(run, request))
            except Misfit:
                if not folder.has_checkpoints():  # The user will want to mend the call.
                    folder.discard_recorded_run()
                raise
            if request.predict is None:
                experiment.name_layers(run.plan.setup, folder, run.data)
            plan = _assemble(run, [*filter(None, [origin.doubt]), *reading.skipped_notes(skipped)])
        return run.analyze(plan)


def _saved_origin(folder: Folder) -> Origin | None:
    if not folder.holds_run():
        return None
    if (origin := Origin.read(folder)) is None and (
        folder.has_checkpoints() or MemberLog.all_in(folder)
    ):
        raise UserError(
            f"{folder.path} holds a run whose networks were trained here or given to a Recorder. "
            "Import checkpoints into a folder of their own."
        )
    return origin


def _describe(
    settings: config.Settings, folder: Folder, request: Request, listing: Listing
) -> tuple[RecordedRun, np.ndarray | None]:
    """Loads the data and tries the user's code. Returns the run, and the batches for its folder."""
    rows = None if request.batches is None else description.batch_rows(request.batches)
    if settings.model.center is None and folder.holds_run():  # The first import may have set it.
        settings = config.override(settings, {"model.center": folder.settings().model.center})
    plan = description.initial_plan(settings, folder.rules(), rows, request.predict is None)
    rate = description.rate_by_width(plan, request.rate_factor, folder)
    found: dict[str, object] = {
        "finite.widths": sorted({checkpoint.width for checkpoint in listing.checkpoints}),
        "finite.steps": sorted({checkpoint.number for checkpoint in listing.checkpoints}),
    }
    plan = recorded_run.changed(plan, found)
    data = request.load_data(settings.data, plan, folder)
    plan, batches = plan.with_data(data), description.canonical_batches(rows, data)
    known = folder.batches() if batches is None else batches
    preflight.check_task(plan.setup, data)
    if request.predict is None:
        plan, data = _with_module(plan, data, folder)
    given = None if known is None else GivenBatches(known)
    plan = plan.observing(plan.observed._replace(batches=given))
    return RecordedRun(folder, plan, data, rate), batches


def _with_module(plan: Plan, data: Dataset, folder: Folder) -> tuple[Plan, Dataset]:
    """Checks the module on the data as training would, and measures how it scales with width."""
    if plan.setup.model.missing_code():
        raise UserError(
            f"model.module is only the name {plan.settings.model.module!r}, so the checkpoints "
            "cannot be run. Give a config with the Flax module itself, or pass predict=."
        )
    data = preflight.choose_input_shape(plan.setup, data)
    observed = preflight.check_code(plan.setup, data, folder)
    exponents = preflight.check_scaling(plan.observing(observed).setup, data, folder)
    return plan.observing(observed._replace(exponents=exponents)), data


def _origin(run: RecordedRun, request: Request, pattern: Pattern, saved: Origin | None) -> Origin:
    """Describes this import, and checks that it continues any earlier one in the folder."""
    setup, fingerprint = run.plan.setup, None
    width = saved.fingerprint_width if saved else values.first_width(setup.finite.widths[0])
    if request.predict is None and setup.model.has_user_code:
        at_width = WidthFolder(run.folder, setup.weight_variances[0], width)
        fingerprint = identity.network_fingerprint(setup, run.data.canonical(), at_width)
    function = None if request.predict is None else values.name_of(request.predict)
    origin = Origin(pattern.text, str(pattern), request.item, function, width, fingerprint)
    if saved:
        saved.check_continued_by(origin, run.folder)
    return saved or origin


def _checked_by_replay(
    run: RecordedRun, origin: Origin, listing: Listing
) -> tuple[RecordedRun, Origin]:
    """Repeats the first updates of one network, if it can, and notes the result in the origin."""
    setup = run.plan.setup
    rates = {values.first_width(width): run.rate(width) for width in setup.finite.widths}
    first, doubt = replay.find(setup, run.data.canonical(), listing, rates, origin.item), ""
    if setup.recipe.center and run.plan.settings.model.center is None:
        center = replay.was_centered(first)
        log.info("The first updates fit model.center=%s.", center)
        run = dataclasses.replace(
            run, plan=recorded_run.changed(run.plan, {"model.center": center})
        )
    elif first:
        doubt = first.doubt(first.outcome(setup.recipe.center))
    if first:
        origin = origin.after_replay(first.checkpoint, first.rate, doubt)
    return run, origin


def _loaders(run: RecordedRun, request: Request) -> Callable[[int], Loader]:
    """Returns a function from a width to the loader of its checkpoints."""
    setup = run.plan.setup
    if request.predict is not None:
        loader = FunctionLoader(setup, run.data, request.predict, request.inputs(run.data))
        return lambda width: loader
    for_width = functools.partial(ModuleLoader.for_width, setup, run.data.canonical())
    return functools.lru_cache(maxsize=1)(lambda width: for_width(width, request.item))


def _read(run: RecordedRun, listing: Listing, loaders: Callable[[int], Loader]) -> list[str]:
    """Reads what is new, and returns a clause on each checkpoint that was skipped.

    Raises:
      Misfit: Also if nothing at all can be read, since the cause then lies in the call.
    """
    skipped, read = [f"{path} is still being written" for path in listing.unfinished], 0
    cause: Unreadable | None = None
    with Progress("Measuring the checkpoints", len(listing.checkpoints)) as progress:
        for checkpoints in listing.by_network():
            width, member = checkpoints[0][:2]
            member_log = MemberLog(run.folder, width, member)
            with reading.NetworkReader(member_log, loaders(width)) as reader:
                for checkpoint in checkpoints:
                    try:
                        is_new = reader.update(checkpoint)
                    except Unreadable as error:
                        skipped.append(f"{checkpoint.path} {error}")
                        is_new, cause = False, error
                    read += is_new
                    (progress.advance if is_new else progress.skip)(1)
    if not MemberLog.all_in(run.folder):
        raise Misfit(f"None of the checkpoints can be used. For one, {skipped[-1]}.") from cause
    unchanged = len(listing.checkpoints) + len(listing.unfinished) - read - len(skipped)
    log.info("Read %d checkpoints, skipped %d, and had %d already.", read, len(skipped), unchanged)
    return skipped


def _assemble(run: RecordedRun, notes: list[str]) -> Plan:
    """Checks the logs as a whole, and joins them into ensembles."""
    logs = MemberLog.all_in(run.folder)
    findings = reading.Findings.from_logs(logs)
    coverage, notes = Coverage.from_logs(logs, findings.overflows), [*notes, *findings.notes()]
    if not any(coverage.steps):
        lack = "No checkpoint after step 0 can be used yet. Import again once there is one."
        raise UserError(" ".join([lack, *notes]))
    if (batches := run.folder.batches()) is not None and len(batches) < coverage.steps[-1]:
        raise UserError(
            f"batches has the rows of only {len(batches)} updates, and there is a checkpoint at "
            f"step {coverage.steps[-1]}. Pass the batches of all updates."
        )
    if not run.members_may_agree():
        _check_members_differ(coverage)
    return run.assemble(coverage, notes)


def _check_members_differ(coverage: Coverage) -> None:
    for members in coverage.ensembles.values():
        if repeated := audit.repeated_members(members):
            first, second, step = repeated
            raise UserError(
                f"{first.source(step).path} and {second.source(step).path} give identical outputs, "
                "so they are one network, as from one seed. Members must be initialised "
                "independently. Train each with its own seed, or import only one of them into a "
                "new folder."
            )
