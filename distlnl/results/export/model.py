"""The model as a folder for timm, or as a `torch.export` program where timm cannot hold it."""

import json
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from distlnl.engine.run import Record, Run
from distlnl.models.backbones import BUILT_IN
from distlnl.models.network import Network
from distlnl.progress import Event, Report
from distlnl.results.classifier import trained_network
from distlnl.storage import Location
from distlnl.tasks import TASKS


def export_model(run: Run, dest: Location, report: Report) -> None:
    record, network = run.finished(), trained_network(run).eval().requires_grad_(False)
    name, size = record.config.model.name, record.preprocessing.size
    with tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        folder, images = Path(scratch, "timm"), torch.randn(2, 3, size, size)
        of_timm = name not in BUILT_IN and not TASKS[record.task].dense
        if not (of_timm and _save_for_timm(network, record, folder, images)):
            report(Event(f"timm cannot hold this {name}: writing a torch.export program instead."))
            folder = Path(scratch, "program")
            _save_program(network, record, folder, images)
        # The folder is whole once it has its config.json.
        for file in sorted(folder.iterdir(), reverse=True):
            (dest / file.name).write(file.read_bytes())


def _preprocessing(record: Record) -> dict[str, Any]:
    """In timm's words."""
    shape = record.preprocessing
    return {
        "input_size": (3, shape.size, shape.size),
        "interpolation": "bicubic",
        "crop_pct": shape.crop or 1.0,
        "crop_mode": "center" if shape.crop else "squash",
        "mean": shape.mean,
        "std": shape.std,
    }


def _save_for_timm(network: Network, record: Record, folder: Path, images: torch.Tensor) -> bool:
    """Whether timm, loading the folder, computes what the network does. Its heads vary widely."""
    import timm
    from timm.models._hub import save_for_hf

    model: Any = deepcopy(network.encoder)
    model.reset_classifier(len(record.classes))
    # A distilled model has two heads, and averages them.
    heads = model.get_classifier()
    for head in heads if isinstance(heads, tuple) else [heads]:
        fits = isinstance(head, nn.Linear | nn.Conv2d) and head.bias is not None
        if not fits or head.weight.numel() != network.head.weight.numel():
            return False
        weight = network.head.weight.view_as(head.weight)
        head.load_state_dict({"weight": weight, "bias": network.head.bias})
    labels = {"label_names": list(record.classes)}
    save_for_hf(
        model, str(folder), labels, safe_serialization=True, data_config=_preprocessing(record)
    )
    try:
        loaded = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    except RuntimeError:
        return False
    with torch.no_grad():
        return torch.allclose(loaded(images), network(images), rtol=1e-3, atol=1e-3)


def _save_program(network: Network, record: Record, folder: Path, images: torch.Tensor) -> None:
    folder.mkdir()
    any_batch = {"inputs": {0: torch.export.Dim.AUTO}}
    program = torch.export.export(network, (images,), dynamic_shapes=any_batch)
    program.example_inputs = None  # They would be pickled.
    torch.export.save(program, folder / "model.pt2")
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": record.config.model.name,
        "num_classes": len(record.classes),
        "label_names": record.classes,
        "pretrained_cfg": _preprocessing(record),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))
