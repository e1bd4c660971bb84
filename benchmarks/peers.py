"""What a user would run instead of `distlnl train`, as plain scripts. They import no distlnl.

Each takes class folders under SOURCE/train and SOURCE/test, writes the columns `key` and `label`
to OUT, and prints its test accuracy.
"""

import argparse
import csv
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CORES = len(os.sched_getaffinity(0))
WORKERS = CORES if DEVICE == "cuda" else CORES // 4
"""On few cores, loader processes only take time from the network."""


def mixed():
    """Mixed precision, where it helps."""
    helps = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(DEVICE, torch.bfloat16, helps)


def batches(images, size=64, shuffle=False):
    return DataLoader(images, size, shuffle, num_workers=WORKERS, pin_memory=DEVICE == "cuda")


def timm_model(name, size, classes):
    """A pretrained model, and its transforms for training and for prediction."""
    import timm

    options = {"img_size": size} if name.startswith("vit") else {}
    model = timm.create_model(name, pretrained=True, num_classes=classes, **options)
    shape = timm.data.resolve_data_config({"input_size": (3, size, size)}, model=model)
    varied = timm.data.create_transform(
        (3, size, size), is_training=True, scale=(0.35, 1), color_jitter=0
    )
    model = model.to(DEVICE, memory_format=torch.channels_last)
    return model, varied, timm.data.create_transform(**shape)


@torch.inference_mode()
def outputs(model, images):
    model.eval()
    with mixed():
        parts = [model(x.to(DEVICE)).float() for x, *_ in batches(images)]
    return torch.cat(parts).cpu()


def accuracy(model, test):
    return (outputs(model, test).argmax(1).numpy() == test.targets).mean()


def step(model, optimiser, x, y):
    with mixed():
        logits = model(x.to(DEVICE, memory_format=torch.channels_last))
        loss = functional.cross_entropy(logits, y.to(DEVICE))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss


class Numbered(ImageFolder):
    def __getitem__(self, number):
        return *super().__getitem__(number), number


def small_net(classes):
    def layer(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        return conv, nn.MaxPool2d(2), nn.GroupNorm(4, outputs), nn.ReLU(inplace=True)

    dense = nn.Flatten(), nn.Linear(1024, 256), nn.LayerNorm(256), nn.ReLU()
    layers = *layer(3, 16), *layer(16, 32), *layer(32, 64), *dense, nn.Linear(256, classes)
    return nn.Sequential(*layers).to(DEVICE)


def pencil(source, options):
    """ImageFolder, float32 and a NumPy label table."""
    plain = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    varied = [transforms.RandomCrop(32, 4, fill=128), transforms.RandomHorizontalFlip(), *plain]
    train = Numbered(source / "train", transforms.Compose(varied))
    classes, (warmup, learn, tune) = len(train.classes), options.stages
    model, table = small_net(classes), 10 * np.eye(classes, dtype=np.float32)[train.targets]
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
    loader = batches(train, options.batch, shuffle=True)
    for epoch in range(warmup + learn + tune):
        for number, (x, y, rows) in enumerate(loader):
            tuned = max(epoch + number / len(loader) - warmup - learn, 0) / tune
            optimiser.param_groups[0]["lr"] = 3e-3 * 0.1 ** int(3 * tuned)
            logits, y = model(x.to(DEVICE)), y.to(DEVICE)
            learning = warmup <= epoch < warmup + learn
            labels = torch.tensor(table[rows], device=DEVICE, requires_grad=learning)
            if epoch < warmup:
                loss = functional.cross_entropy(logits, y)
            else:
                f, log_f = logits.softmax(1), logits.log_softmax(1)
                loss = (f * (log_f - labels.log_softmax(1))).mean()
            if learning:
                loss = loss - 0.4 * (f * log_f).mean()
                loss = loss + functional.cross_entropy(labels.softmax(1), y) / classes
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if learning:
                rate = min(0.47 * (130 / learn) ** 0.78, 4) * classes * len(x)
                table[rows] -= rate * labels.grad.cpu().numpy()
    test = ImageFolder(source / "test", transforms.Compose(plain))
    return train, table.argmax(1), accuracy(model, test)


def frozen(source, options):
    """timm's features, a cross-validated linear head, cleanlab, and the head again."""
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    model, _, plain = timm_model(options.model, options.size, 0)
    train, test = (ImageFolder(source / split, plain) for split in ("train", "test"))
    x, x_test = (outputs(model, images).numpy() for images in (train, test))
    x, x_test, given = normalize(x - x.mean(0)), normalize(x_test - x.mean(0)), train.targets
    head = LogisticRegression(C=3, max_iter=300)
    p = cross_val_predict(head, x, given, cv=4, method="predict_proba")
    flagged = find_label_issues(given, p, n_jobs=1)
    head.fit(x[~flagged], np.array(given)[~flagged])
    return train, np.where(flagged, p.argmax(1), given), head.score(x_test, test.targets)


def folds(source, options):
    """Fine-tuning on five folds, cleanlab, and once more on the rows that it keeps."""
    from cleanlab.filter import find_label_issues
    from sklearn.model_selection import StratifiedKFold

    def tuned(rows):
        model, varied, plain = timm_model(options.model, options.size, len(train.classes))
        head = set(model.get_classifier().parameters())
        groups = [{"params": [p for p in model.parameters() if p not in head]}, {"params": [*head]}]
        optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
        loader = batches(Subset(ImageFolder(source / "train", varied), rows), options.batch, True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, [options.lr * 0.3, options.lr], options.epochs * len(loader), pct_start=0.05
        )
        for _ in range(options.epochs):
            for x, y in loader:
                step(model, optimiser, x, y)
                schedule.step()
        return model, plain

    train = ImageFolder(source / "train")
    given, p = np.array(train.targets), np.zeros((len(train), len(train.classes)))
    for rows, held in StratifiedKFold(5, shuffle=True, random_state=0).split(p, given):
        model, train.transform = tuned(rows)
        p[held] = outputs(model, Subset(train, held)).softmax(1)
    flagged = find_label_issues(given, p, n_jobs=1)
    model, plain = tuned(np.flatnonzero(~flagged))
    score = accuracy(model, ImageFolder(source / "test", plain))
    return train, np.where(flagged, p.argmax(1), given), score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", choices=["pencil", "frozen", "folds"])
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--stages", type=int, nargs=3)
    for name in ("size", "batch", "epochs"):
        parser.add_argument(f"--{name}", type=int)
    options = parser.parse_args()
    torch.manual_seed(0)
    train, labels, score = globals()[options.script](options.source, options)
    with options.out.open("w", newline="") as file:
        rows = zip((path for path, _ in train.samples), np.take(train.classes, labels), strict=True)
        csv.writer(file).writerows([("key", "label"), *rows])
    print(score)


if __name__ == "__main__":
    main()
