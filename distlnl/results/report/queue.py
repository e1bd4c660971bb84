"""Which rows the report shows, and the order in which a person should look at them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlnl.labelling.verdicts import Reason
from distlnl.results.labels import having

TRUSTED = Reason.CONFIRMED.value[1]
QUEUE_ROWS = 1000
_FEWEST_QUEUED, _WORTH_A_LOOK = 48, 0.05
_EXAMPLES = {"relabel": 500, "review": 300, "drop": 200, "copies": 200}


def risk(table: pa.Table) -> np.ndarray:
    """[N] the probability that a look would change the row's outcome. Higher is more urgent.

    That is the doubt in the label that the run ended with, not in the one that came in: a blatant
    error that is already corrected needs nobody's time. Trusted and dropped rows get -1.
    """
    proposed = pc.or_(pc.equal(table["verdict"], "relabel"), table["given"].is_null())
    right = pc.if_else(proposed, table["confidence"], table["p_given"]).fill_null(0.5).to_numpy()
    settled = having(table, "reason", TRUSTED) | having(table, "verdict", "drop")
    return np.where(settled, -1, 1 - right)


def queue(table: pa.Table) -> np.ndarray:
    """The places in the label table of the rows to review, the most urgent first."""
    risks = risk(table)
    # Ties fall in storage order, which is shuffled.
    order = np.lexsort((table["row"].to_numpy(), -risks))[:QUEUE_ROWS]
    order = order[risks[order] >= 0]
    return order[: max(_FEWEST_QUEUED, int((risks[order] >= _WORTH_A_LOOK).sum()))]


def shown(table: pa.Table, queued: np.ndarray) -> np.ndarray:
    """The queue and examples of each finding, mixed so that any first part has some of each."""
    kinds = {name: having(table, "verdict", name) for name in ("relabel", "review", "drop")}
    kinds["copies"] = table["duplicate_of"].is_valid().to_numpy()
    classes = pc.index_in(table["given"], table["given"].unique()).to_numpy()
    lists = [(queued, QUEUE_ROWS)] + [
        (_across_classes(np.flatnonzero(kinds[name]), classes)[:most], most)
        for name, most in _EXAMPLES.items()
    ]
    turns = np.concatenate([np.arange(len(places)) / most for places, most in lists])
    mixed = np.concatenate([places for places, _ in lists])[turns.argsort(kind="stable")]
    return mixed[np.sort(np.unique(mixed, return_index=True)[1])]


def _across_classes(places: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The places at random, but with no class's second before every class's first."""
    places = np.random.default_rng(0).permutation(places)
    order = classes[places].argsort(kind="stable")
    grouped, turn = classes[places][order], np.empty(len(places), np.int64)
    turn[order] = np.arange(len(places)) - np.searchsorted(grouped, grouped)
    return places[turn.argsort(kind="stable")]
