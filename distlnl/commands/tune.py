"""`tune`."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml
from pydantic import ValidationError

from distlnl import config as configs
from distlnl.cluster.messages import Workers
from distlnl.cluster.ranks import start_ray
from distlnl.data.index import Dataset
from distlnl.engine import lease, start
from distlnl.engine.run import Record, Run
from distlnl.engine.sweep.record import Plan, Summary, Sweep, TuneSettings
from distlnl.engine.sweep.space import Range, Space, default_space
from distlnl.engine.trusted import AUDIT_FROM, match
from distlnl.errors import ConfigError, DataError, RunError
from distlnl.progress import Event, Report, display
from distlnl.settings import nearest
from distlnl.storage import Location, PathLike

_VALIDATION = 0.1
_SCORINGS = 15
"""About so many times a trial is scored."""
_METRICS = {"class": "accuracy", "multilabel": "map", "pixel": "mean_iou"}


def tune(
    data: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    trials: int = 16,
    workers: int | None = None,
    trusted: PathLike | None = None,
    overrides: configs.Overrides = (),
    progress: bool = False,
) -> Summary:
    """Search for the best settings, and write them to `best.yaml`. Repeat the call to resume.

    Args:
        data: A dataset, or a local source to pack first.
        out: The sweep's folder.
        trials: How many there are in the end. A later call may raise it.
        workers: For each trial. Default: 1.
        trusted: A table with the columns `key` and `label`. A part of its rows ranks the trials.
        overrides: Settings as for `train`, `tune.*` settings, and ranges such as
            "optim.lr=log:1e-4:1e-2". Without any range, the method's default ones are swept.
    """
    wanted = Workers.parse(workers or 1)
    if trials < 1 or wanted.least != wanted.most:
        raise ConfigError("--trials and --workers of a sweep must be numbers from 1 up.")
    fixed, space, options = _sort_out(overrides)
    settings, sweep = configs.load(config, fixed), Sweep(Location.of(out))
    _check_ranges(config, fixed, space)
    if (sweep.root / "run.json").exists():
        raise RunError(f"{sweep.root} holds a run. Choose a new or empty --out.")
    if not sweep.exists():
        start.check_places(data, Run(sweep.root))
    with display(progress) as report, lease.hold(sweep.root) as attempt:
        with start_ray(wanted, settings.device, sweep.root, report) as ray:
            dataset = start.open_data(data, Run(sweep.root), report)
            plan = _plan(dataset, settings, fixed, space, options, trusted, ray.gpu, report)
            _begin(sweep, plan, dataset, trusted)
            ranges = " ".join(f"{key}={values}" for key, values in plan.space.items())
            report(Event(f"{plan.base.describe()}. Sweeping {ranges}"))
            ray.sweep(attempt, trials)
        summary = sweep.summary()
        _write_best(sweep, summary, settings)
    from distlnl.commands.report import report as write_report

    write_report(sweep.root.uri)
    return summary


def _sort_out(overrides: configs.Overrides) -> tuple[dict[str, Any], Space, TuneSettings]:
    """Fixed settings, ranges, and the settings of the sweep itself."""
    if not isinstance(overrides, Mapping):
        overrides = dict(map(parse_word, overrides))
    space = {key: found for key, text in overrides.items() if (found := Range.parse(key, text))}
    own = {key: value for key, value in overrides.items() if key.startswith("tune.")}
    fixed = {key: value for key, value in overrides.items() if key not in {*space, *own}}
    try:
        return fixed, space, TuneSettings(**{k.removeprefix("tune."): v for k, v in own.items()})
    except ValidationError as error:
        first = error.errors()[0]
        key, known = f"tune.{first['loc'][0]}", [f"tune.{n}" for n in TuneSettings.model_fields]
        if key not in known:
            raise ConfigError(f"There is no setting {key!r}.{nearest(key, known)}") from None
        raise ConfigError(f"{key} cannot be {own[key]!r}. {first['msg']}.") from None


def parse_word(word: str) -> tuple[str, Any]:
    key, _, text = word.partition("=")
    return (key.strip(), text) if Range.parse(key, text) else configs.parse_word(word)


def _check_ranges(config: PathLike | None, fixed: dict[str, Any], space: Space) -> None:
    """Refuse now what would fail in some trial."""
    for key, values in space.items():
        if key in ("data.validation", "device") or key.startswith("noise."):
            raise ConfigError(f"{key} cannot be swept: all trials must be scored alike. Fix it.")
        section = key.partition(".")[0]
        method = {"method": section} if "method" in space and section in space["method"] else {}
        for value in values.values:
            configs.load(config, fixed | method | {key: value})
        if values.kind in ("log", "range"):
            low, high = values.values
            try:
                configs.load(config, fixed | method | {key: low + (high - low) / 2**0.5})
            except ConfigError:
                raise ConfigError(f"{key} takes whole numbers. Write int:LOW:HIGH.") from None


def _plan(
    dataset: Dataset,
    settings: configs.Config,
    fixed: dict[str, Any],
    space: Space,
    options: TuneSettings,
    trusted: PathLike | None,
    gpu: bool,
    report: Report,
) -> Plan:
    def record(settings: configs.Config) -> Record:
        with tempfile.TemporaryDirectory() as scratch:
            return start.begin(Run.at(scratch), dataset, settings, trusted, gpu=gpu)

    resolved = configs.resolve(settings, dataset.split("train"), gpu=gpu)
    model = resolved.model
    if not space and resolved.method == "auto" and (model.frozen or not model.pretrained):
        report(Event("With this model `auto` has no settings to tune, so `pencil` is swept."))
        settings = settings.replace({"method": "pencil", "model.frozen": model.frozen})
        resolved = configs.resolve(settings, dataset.split("train"), gpu=gpu)
    changes: dict[str, Any] = {"method": resolved.method}
    if options.rank_by == "val":
        dataset.split("val")
    else:
        changes["data.validation"] = share = settings.data.validation or _VALIDATION
        if share * len(dataset.split("train")) < 5:
            raise DataError(
                f"{dataset.root} has too few rows to rank trials by a share of {share:g}. Raise "
                "data.validation, or use `distlnl train` with its defaults."
            )
    changes["eval_every"] = settings.eval_every or -(-(resolved.epochs or 1) // _SCORINGS)
    settings = settings.replace(changes)
    first = {key: v for key in space if (v := resolved.flat().get(key)) in space[key]}
    if not space:
        space, first = default_space(resolved, len(dataset.manifest.classes))
        space = {key: values for key, values in space.items() if key not in fixed}
        first = {key: first[key] for key in space}
    if not space:
        raise ConfigError("Every default range was fixed. Add one, as in optim.lr=log:1e-4:1e-2.")
    return Plan(
        base=record(settings),
        settings=settings.flat(),
        space=space,
        first=first,
        tune=options,
        trusted=None if trusted is None else f"trusted-{Location.of(trusted).name}",
    )


def _begin(sweep: Sweep, plan: Plan, dataset: Dataset, trusted: PathLike | None) -> None:
    """Write the plan of a new sweep, or check that this job continues the one that is there."""
    trials = sweep.summary().trials if sweep.exists() else []
    if any(trial.curve or trial.score is not None for trial in trials):
        before = sweep.plan()
        if differences := before.differences(plan):
            raise RunError(
                f"{sweep.root} holds another sweep: {'; '.join(differences)}. Repeat that sweep's "
                "command to resume it, or choose another --out."
            )
        plan.base.parts = before.base.parts
    elif trials and sweep.plan().differences(plan):
        # Nothing was scored yet, so other settings may take the place.
        trials = []
        for name in ("trials", "shared"):
            (sweep.root / name).remove()
    if trusted is not None and plan.trusted:
        (sweep.root / plan.trusted).write(Location.of(trusted).read())
    vouched = trusted is not None and len(match(trusted, dataset.split("train"))) >= AUDIT_FROM
    metric = _METRICS.get(plan.base.task, "mae")
    rows = "held-out trusted rows" if vouched else "a holdout with the given labels"
    rows = "the val split" if plan.tune.rank_by == "val" else rows
    summary = Summary(
        sweep=str(sweep.root),
        method=str(plan.space.get("method", plan.settings["method"])),
        ranked_by=f"{metric} on {rows}",
        metric=metric,
        trials=[],
    )
    sweep.plan_file.write_json(plan.model_dump(mode="json"))
    sweep.write(replace(summary, trials=trials))


def _write_best(sweep: Sweep, summary: Summary, settings: configs.Config) -> None:
    """The best trial's settings, but to train on all rows."""
    if summary.best is None:
        note = next((trial.note for trial in summary.trials if trial.note), None)
        raise RunError(
            f"No trial in {sweep.root} finished. "
            + (note or "Their losses stopped being numbers: sweep lower learning rates.")
        )
    own = {"data.validation": settings.data.validation, "eval_every": settings.eval_every}
    values = sweep.run(summary.best).record().settings | own
    defaults = configs.validate({"method": values["method"]}).flat()
    chosen = {k: v for k, v in values.items() if k == "method" or v != defaults.get(k)}
    title = f"# Trial {summary.best.name}: {summary.shown(summary.best.score)} {summary.ranked_by}"
    sweep.best.write(f"{title}.\n{yaml.safe_dump(chosen, sort_keys=False)}".encode())
