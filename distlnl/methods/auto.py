"""The default method: embed, judge, refine with PENCIL unless the encoder is frozen, and finish."""

from dataclasses import asdict, dataclass
from typing import ClassVar

import torch

from distlnl.labelling.case import Case, directions
from distlnl.labelling.final_head import final_head
from distlnl.labelling.judge import judge
from distlnl.labelling.noise import blend
from distlnl.labelling.probe import Probe
from distlnl.labelling.table import RESTING, Columns, prefixed, section
from distlnl.labelling.verdicts import Findings
from distlnl.methods.base import Method, Recipe, Stage, Workspace, apportion, constant, cosine
from distlnl.methods.pencil import FitLabels, LearnLabels, Pencil, default_rate
from distlnl.progress import Event

_JUDGED = f"{RESTING}judged_"
_LOWEST_LOGIT = -10.0
"""Labels start no further apart than PENCIL's own, or they could never move."""
REFINED_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Judge(Stage):
    """No epochs: it fills the label table and fits the head."""

    def begin(self, work: Workspace) -> None:
        features, head, given = work.features(), work.network.head, work.given
        work.report(Event("Judging the labels."))
        for name in section("", work.rows):
            del work.rows[name]
        head.standardise(work.group, features)
        vectors = directions(features, head.centre)
        case = Case(
            work.group, work.codec, work.total, vectors, given, work.pinned, work.weight, work.seed
        )
        found = judge(case)
        work.find_test_copies(vectors, head.centre, found.copy_cosine)
        work.notes["details"] |= {"probe": asdict(found.probe), "search": asdict(found.search)}
        work.rows |= {
            "off_topic": found.off_topic,
            "first_copy": found.first_copy,
            "neighbours": found.neighbours,
            "weight": found.weight,
        }

        root, centre, scale = features.shape[1] ** 0.5, head.centre.cpu(), float(head.scale)
        for rows in work.codec.chunks(len(features), 1 + features.shape[1] // work.codec.classes):
            vectors[rows] = (features[rows] - centre) / (scale * root)
        case = Case(
            work.group, work.codec, work.total, vectors, given, work.pinned, found.weight, work.seed
        )
        weights, log_prior = final_head(case, found.belief)
        with torch.no_grad():
            # Later stages learn with the prior in the logits; `Finish` takes it out again.
            head.weight.copy_(weights[:, :-1] / root)
            head.bias.copy_(weights[:, -1] + log_prior)
        work.notes["log_prior"] = log_prior.tolist()
        del case, vectors
        start = work.codec.map(lambda logits: logits.clamp(min=_LOWEST_LOGIT), given, found.belief)
        work.rows |= start | prefixed(_JUDGED, found.belief)


@dataclass(frozen=True, kw_only=True)
class Finish(Stage):
    """No epochs: it makes the head fair to classes of any size."""

    def begin(self, work: Workspace) -> None:
        bias = work.network.head.bias.detach()
        bias -= torch.tensor(work.notes.pop("log_prior"), device=bias.device)


class Auto(Method):
    tables: ClassVar[int] = 3
    judges: ClassVar[bool] = True

    def default_epochs(self, *, pretrained: bool) -> int:
        return 10 if pretrained else 60

    def start(self, work: Workspace) -> Columns:
        return Pencil().start(work)

    def stages(self, recipe: Recipe) -> list[Stage]:
        lr, codec = constant(recipe.lr), recipe.codec
        judging, finish = (
            Judge(name="judge", epochs=0, lr=lr),
            Finish(name="finish", epochs=0, lr=lr),
        )
        if recipe.frozen:
            return [judging, finish]
        if not recipe.pretrained:
            # Features learnt from these very labels would vouch for them, so there is no judge.
            return Pencil().stages(recipe)
        refine, tune = apportion(recipe.epochs, [3, 2])
        return [
            judging,
            LearnLabels(
                name="refine",
                epochs=refine,
                lr=lambda progress: recipe.lr * min(1, 0.01 + 10 * progress),
                holds_out=True,
                codec=codec,
                alpha=0,
                beta=0,
                form="code",
                rates=(default_rate(refine * recipe.visits) * codec.classes / 4,),
            ),
            FitLabels(name="fine-tune", epochs=tune, lr=cosine(recipe.lr), codec=codec),
            finish,
        ]

    def conclude(self, work: Workspace) -> Findings:
        if "first_copy" not in work.rows:
            return Pencil().conclude(work)
        found, belief = Probe(**work.notes["details"]["probe"]), section(_JUDGED, work.rows)
        if work.notes["history"]:
            belief = blend(
                work.codec, work.given, belief, work.rows, REFINED_SHARE * found.boldness
            )
        return Findings(
            belief,
            unjudged=found.blind,
            off_topic=work.rows["off_topic"],
            duplicate_of=work.rows["first_copy"],
            neighbours=work.rows["neighbours"],
            remarks=found.remarks(),
        )
