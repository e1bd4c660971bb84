"""Plain training: cross-entropy on the given labels. The baseline; it changes no label."""

from distlnl.labelling.probe import careful_belief, probe
from distlnl.labelling.verdicts import Findings
from distlnl.methods.base import Method, Recipe, Schedule, Stage, Workspace, cosine, stepped


class CrossEntropy(Method):
    lr_drops: tuple[float, ...] | None = None
    """Points of the run, from 0 to 1, at which the rate is divided by 10. Default: a cosine."""

    def schedule(self, recipe: Recipe) -> Schedule:
        return cosine(recipe.lr) if self.lr_drops is None else stepped(recipe.lr, self.lr_drops)

    def stages(self, recipe: Recipe) -> list[Stage]:
        return [Stage(name="train", epochs=recipe.epochs, lr=self.schedule(recipe))]

    def conclude(self, work: Workspace) -> Findings:
        evidence = work.evidence()
        sample = evidence.sample(work.seed)
        remark = "This method corrects no label, and overlooks errors that it has memorised."
        return Findings(
            careful_belief(evidence, sample, probe(sample)), relabels=False, remarks=[remark]
        )
