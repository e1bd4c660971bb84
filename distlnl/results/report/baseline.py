"""`plain.json`: what plain training reached on a run's data, kept for the run's report."""

from pydantic import TypeAdapter

from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.errors import RunError
from distlnl.tasks.scores import Scores

_FILE = "plain.json"
_ADAPTER = TypeAdapter(dict[str, Scores])


def keep_plain(run: Run, plain: Run) -> None:
    ours, theirs, result = run.finished(), plain.finished(), read_result(plain)
    if result.method != "ce":
        raise RunError(f"{plain.root} was trained by {result.method}. Name a run with method=ce.")
    data = [
        (
            [(part.split, part.images_digest, part.labels_digest) for part in record.parts],
            record.config.noise,
        )
        for record in (ours, theirs)
    ]
    if data[0] != data[1] or not result.scores:
        raise RunError(
            f"{plain.root} cannot be compared with {run.root}. Train both on the same data, with "
            "the same noise.* settings and a val or test split."
        )
    scores = {name: each for name, each in result.scores.items() if isinstance(each, Scores)}
    (run.root / _FILE).write_json(_ADAPTER.dump_python(scores, mode="json"))


def read_plain(run: Run) -> dict[str, Scores]:
    """By split. Empty if plain training was not measured."""
    place = run.root / _FILE
    try:
        return _ADAPTER.validate_json(place.read()) if place.exists() else {}
    except ValueError:
        raise RunError(f"{place} is damaged. Delete it.") from None
