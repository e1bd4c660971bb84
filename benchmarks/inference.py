"""`distlnl.predict` on a folder beside a plain timm loop. Both sides load their model each time.

Embedding is the same pass without the head.
"""

import tempfile

import peers
from common import in_turn, rates
from torchvision.datasets import ImageFolder

import distlnl
from distlnl.models.catalog import DEFAULT_ENCODER


def compare(inputs, name, size, folder):
    run = tempfile.mkdtemp(dir=inputs.work)
    settings = {"model.name": name, "model.frozen": True, "data.image_size": size}
    distlnl.train(inputs.folders("photos", 8), run, overrides=settings)

    def theirs():
        model, _, plain = peers.timm_model(name, size, 10)
        peers.outputs(model, ImageFolder(folder, plain))

    return in_turn(lambda: distlnl.predict(run, folder), theirs, 3, warm=False)


def predicting(inputs):
    for title, name, size, kind, count in [
        ("DINOv2-S", DEFAULT_ENCODER, 112, "icons", 384),
        ("DINOv2-S", DEFAULT_ENCODER, 224, "mosaics", 96),
        ("ResNet-18", "resnet18.a1_in1k", 224, "photos", 256),
        ("ResNet-50", "resnet50.a1_in1k", 224, "mosaics", 96),
    ]:
        timing = compare(inputs, name, size, inputs.folders(kind, count) / "train")
        yield "`predict`", f"{title}, {size} px, {count} {kind}", *rates(count, timing)
