"""Runs whose first stages are equal train them once, and fork from that commit."""

from distlnl.config import Config
from distlnl.engine.commit import Manifest
from distlnl.engine.run import Run

LATE_KEYS = {
    "pencil": {
        "pencil.alpha": 1,
        "pencil.beta": 1,
        "pencil.label_lr": 1,
        "pencil.label_lr_decays": 1,
        "pencil.reference_batch": 1,
        "pencil.form": 1,
        "pencil.learn_lr": 1,
        "pencil.finetune_lr": 2,
        "pencil.finetune_drops": 2,
    },
    "joint": {"joint.update": 1, "joint.retrain_lr": 2, "joint.retrain_drops": 2},
    "selcl": {
        "selcl.alpha": 1,
        "selcl.beta": 1,
        "selcl.selector": 1,
        "knn.k": 1,
        "knn.every": 1,
        "selcl.finetune_lr": 2,
        "selcl.bootstrap_from": 2,
    },
    "auto": {"optim.lr": 1, "optim.weight_decay": 1, "optim.encoder_factor": 1},
}
"""For each method, the settings that its first so many stages do not read."""


def stages_before(key: str, config: Config) -> int:
    """The stages that end alike for any value of `key`, under a resolved config."""
    if config.method == "auto" and not config.model.pretrained:
        return 0
    return LATE_KEYS.get(config.method, {}).get(key, 0)


def fork(stem: Run, manifest: Manifest, run: Run) -> None:
    """Make a commit of `stem` the first of `run`. The manifest comes last, as in any commit."""
    for path in [*(file.path for file in manifest.files), f"{manifest.number:06d}.json"]:
        (run.commits / path).copy_from(stem.commits / path)
