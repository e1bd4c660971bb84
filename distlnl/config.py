"""A run's settings: presets, YAML files and KEY=VALUE words, checked and completed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError, create_model

from distlnl.data.index import Split
from distlnl.data.noise import NoiseSettings
from distlnl.data.settings import DataSettings
from distlnl.errors import ConfigError
from distlnl.methods import METHODS
from distlnl.methods.base import Method
from distlnl.models.backbones import BUILT_IN
from distlnl.models.catalog import DEFAULT_ENCODER, ModelSettings, preprocessing
from distlnl.neighbors.search import KnnSettings
from distlnl.settings import Settings, nearest
from distlnl.storage import Location, PathLike
from distlnl.tasks.base import TaskSettings

Overrides = Sequence[str] | Mapping[str, Any]

# A wheel carries the presets inside the package; a checkout has them beside it.
PRESETS = next(p for p in (Path(__file__).parents[n] / "configs" for n in (0, 1)) if p.is_dir())

OPERATIONAL = ("commit.every_seconds", "device", "precision", "eval_every")
"""Keys that may change when a run resumes."""


class OptimSettings(Settings):
    name: Literal["adamw", "sgd"] = "adamw"
    """SGD has momentum 0.9."""
    lr: PositiveFloat | None = None
    """The learning rate. Default: for AdamW 0.001, or 0.003 from scratch; for SGD 0.05."""
    encoder_factor: PositiveFloat | None = None
    """The encoder's rate as a share of `lr`. Default: 1, but for a pretrained encoder under AdamW
    0.3 if it has BatchNorm and 0.02 if not."""
    weight_decay: float | None = Field(default=None, ge=0)
    """Default: 0.05 for AdamW and 0.0001 for SGD."""


class CommitSettings(Settings):
    every_seconds: float | None = Field(default=None, ge=0, le=600)
    """The time between commits. Default: from 10 to 600, so that they take 1% of the run."""


class Config(Settings):
    """The keys that every method has. `load` adds a section for each method."""

    method: str = "auto"
    """How to learn."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """All randomness derives from it."""
    epochs: PositiveInt | None = None
    """In all. Stages keep their proportions and at least one epoch each. Default: the method's."""
    batch_size: PositiveInt | None = None
    """Over all workers together. Default: from 16 to 256, by the number of rows."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs where there are any."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` takes bfloat16 where the hardware has it, float16 on older GPUs, else float32."""
    eval_every: PositiveInt | None = None
    """Epochs between scorings of the `val` and `test` splits. Default: so that they take about a
    tenth of the time. The last epoch of a stage is always scored."""
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    noise: NoiseSettings = NoiseSettings()
    task: TaskSettings = TaskSettings()
    knn: KnnSettings = KnnSettings()
    optim: OptimSettings = OptimSettings()
    commit: CommitSettings = CommitSettings()

    @property
    def chosen(self) -> Method:
        return getattr(self, self.method)

    def flat(self) -> dict[str, Any]:
        """Dotted keys and their values, without the sections of other methods."""
        return dict(_flatten(self.model_dump(mode="json", exclude=set(METHODS) - {self.method})))

    def replace(self, values: Mapping[str, Any]) -> "Config":
        return validate({**self.flat(), **values})

    def __reduce__(self) -> tuple[Any, ...]:
        return validate, (self.flat(),)


_sections: dict[str, Any] = {name: (kind, kind()) for name, kind in METHODS.items()}
_Complete: type[Config] = create_model("Config", __base__=Config, **_sections)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in KEYS:
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None or key not in SECTIONS:
            yield f"{prefix}{key}", value


def _fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{name}.")
        else:
            yield prefix + name, field


KEYS = dict(_fields(_Complete))
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}


def validate(values: Mapping[str, Any]) -> Config:
    """The config with these dotted keys."""
    method = values.get("method", Config.model_fields["method"].default)
    if not isinstance(method, str) or method not in METHODS:
        raise ConfigError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key not in KEYS:
            alike = [
                k
                for k in KEYS
                if key in k.split(".") and k.partition(".")[0] not in set(METHODS) - {method}
            ]
            raise ConfigError(f"There is no setting {key!r}.{nearest(key, alike or KEYS)}")
        if isinstance(value, bool) and "bool" not in str(KEYS[key].annotation):
            raise ConfigError(f"{key} cannot be {value}. It is not a switch.")
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return _Complete.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = next(k for n in (2, 1) if (k := ".".join(map(str, first["loc"][:n]))) in KEYS)
        raise ConfigError(f"{key} cannot be {values[key]!r}. {first['msg']}.") from None


def load(source: PathLike | None = None, overrides: Overrides = ()) -> Config:
    """A preset or a YAML file, if any, with KEY=VALUE words or a mapping on top."""
    if not isinstance(overrides, Mapping):
        overrides = dict(map(parse_word, overrides))
    typed = dict(_flatten(overrides))
    config = validate({**({} if source is None else _read(str(source))), **typed})
    for key in typed:
        section = key.partition(".")[0]
        if section in METHODS and section != config.method:
            raise ConfigError(
                f"{key} has no effect, as the method is {config.method}. Add method={section}."
            )
    return config


def parse_word(word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not equals or not text.strip():
        raise ConfigError(f"{word!r} is not a setting. Write KEY=VALUE, as in epochs=10.")
    return key.strip(), _parse_yaml(text, key)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a key that stands twice: PyYAML would drop the first in silence."""
        keys = [key.value for key, _ in node.value]
        for key, _ in reversed(node.value):
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} stands twice", key.start_mark)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{place}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise ConfigError(f"{place} is not UTF-8 text. Save it as UTF-8.") from None


def _read(
    source: str, folder: Location | None = None, seen: tuple[Location, ...] = ()
) -> dict[str, Any]:
    """The dotted keys of a file or preset, on top of those of the one that it `extends`."""
    presets = {path.stem: path for path in PRESETS.glob("*.yaml")}
    relative = folder is not None and "://" not in source and not source.startswith("/")
    place = folder / source if folder and relative else Location.of(source)
    if place.size() is None:
        if source not in presets:
            raise ConfigError(f"{source} is neither a file nor a preset.{nearest(source, presets)}")
        place = Location.of(presets[source])
    if place in seen:
        raise ConfigError(f"{place} extends itself. Remove one `extends`.")
    content = _parse_yaml(place.read(), str(place))
    if not isinstance(content, dict):
        raise ConfigError(f"{place} must hold one or more lines of the form `key: value`.")
    base = content.pop("extends", None)
    inherited = _read(str(base), place.parent, (*seen, place)) if base else {}
    keys = Counter(key for key, _ in _flatten(content))
    if twice := [key for key, count in keys.items() if count > 1]:
        raise ConfigError(f"{place}: {twice[0]} stands twice. Keep one.")
    return {**inherited, **dict(_flatten(content))}


def resolve(config: Config, train: Split, *, gpu: bool) -> Config:
    """Fill in the defaults that depend on the data, the model and the hardware."""
    config.noise.targets(train.classes)
    if train.task != "class":
        config = _for_task(config, train.task)
    model, side = config.model, train.parts[0].longest_side
    if model.pretrained and model.name in BUILT_IN:
        raise ConfigError(f"{model.name} has no pretrained weights. Set model.pretrained=false.")
    pretrained = model.name not in BUILT_IN if model.pretrained is None else model.pretrained
    size = preprocessing(model.name, config.data.image_size, side).size
    adamw = config.optim.name == "adamw"
    defaults = {
        "model.pretrained": pretrained,
        "model.frozen": pretrained
        and not gpu
        and (config.method == "auto" or model.name == DEFAULT_ENCODER),
        "data.image_size": size,
        "data.augment": "shift" if (side or size) <= 64 else "crop",
        "epochs": config.chosen.default_epochs(pretrained=pretrained),
        "batch_size": next(b for b in (256, 128, 64, 32, 16) if len(train) >= _ROWS_FOR_BATCH[b]),
        "optim.lr": (1e-3 if pretrained else 3e-3) if adamw else 0.05,
        "optim.weight_decay": 0.05 if adamw else 1e-4,
    }
    chosen = config.flat()
    return config.replace({key: value for key, value in defaults.items() if chosen[key] is None})


def _for_task(config: Config, task: str) -> Config:
    """DLDL is the one method for the other tasks, and so their default."""
    if (
        config.method not in ("auto", "dldl")
        or config.noise.active
        or config.data.sampling != "all"
    ):
        raise ConfigError(
            f"A {task} dataset trains by method=dldl (dldl.sigma=0 for one-hot targets), without "
            "noise.* or data.sampling."
        )
    if task == "pixel" and config.model.frozen:
        raise ConfigError("A pixel dataset needs model.frozen=false.")
    return config.replace({"method": "dldl"} | ({"model.frozen": False} if task == "pixel" else {}))


_ROWS_FOR_BATCH = {256: 500_000, 128: 10_000, 64: 2_000, 32: 500, 16: 0}
