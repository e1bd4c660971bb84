"""What methods that let a network correct its own labels have in common."""

import math
from dataclasses import asdict, replace
from typing import Any

from distlnl.labelling.noise import blend, spare_small_classes
from distlnl.labelling.probe import Probe, careful_belief, probe
from distlnl.labelling.table import Columns
from distlnl.labelling.verdicts import Findings
from distlnl.methods.base import Workspace

_MEMORISING = 0.05


def memorising(metrics: dict[str, Any]) -> bool:
    """Whether the network agrees clearly more with the rows it learns from than with others."""
    if not metrics["held_out_rows"]:
        return False
    lead = metrics["agreement"] - metrics["held_out_agreement"]
    return bool(lead > _MEMORISING + 0.75 / math.sqrt(metrics["held_out_rows"]))


def probe_network(work: Workspace) -> None:
    """Test the network on the held-out rows, once, before it has taught itself."""
    if "probe" not in work.notes["details"]:
        work.notes["details"]["probe"] = asdict(probe(work.evidence(work.held_out)))


def findings(work: Workspace, learnt: Columns | None) -> Findings:
    """A moved label is only a doubt, until the probe shows that the network may be followed.

    `learnt` holds the method's own labels; without any, the final network's predictions serve.
    """
    codec, given = work.codec, work.given
    found, evidence = Probe(**work.notes["details"]["probe"]), work.evidence()
    sample = evidence.sample(work.seed)
    careful = careful_belief(evidence, sample, replace(found, power=probe(sample).power))
    learnt = learnt or evidence.belief(sample.fit_noise()[0])
    belief = blend(codec, given, careful, learnt, found.boldness)
    belief = spare_small_classes(codec, given, belief, work.class_sizes.float())
    doubted = codec.best(learnt) != given if found.informative else None
    return Findings(belief, doubted=doubted, remarks=found.remarks())
