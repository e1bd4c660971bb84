import pytest
from pictures import SMALL

import distlnl
from distlnl import config


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("epoch=3", "no setting 'epoch'. Did you mean epochs"),
        ("lr=0.1", "Did you mean optim.lr"),
        ("model=small", "Did you mean model.name"),
        ("method=pencil pencil.alfa=1", "Did you mean pencil.alpha"),
        ("epochs=0", "epochs cannot be 0"),
        ("epochs=true", "epochs cannot be True"),
        ("optim.lr=.nan", "optim.lr cannot be nan"),
        ("method=pensil", "no method 'pensil'"),
        ("pencil.alpha=0.1", "Add method=pencil"),
        ("epochs", "Write KEY=VALUE"),
        ("noise.map={a:", "not valid YAML"),
        ("noise.kind=map", "go together"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(words, message):
    with pytest.raises(distlnl.ConfigError, match=message):
        config.load(None, words.split())


def test_words_override_a_file_which_overrides_what_it_extends(tmp_path):
    text = "extends: pencil-cifar10\r\noptim:\r\n  lr: 1e-2\r\n"
    text += "pencil.beta: 0.5\r\nseed: 3\r\nmodel:\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    found = config.load(tmp_path / "mine.yaml", ["seed=4"]).flat()
    assert [found[key] for key in ("optim.lr", "optim.name", "pencil.beta", "seed")] == [
        0.01,
        "sgd",
        0.5,
        4,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2.*seed stands twice"),
        (b"optim: {lr: 1}\noptim.lr: 2\n", "optim.lr stands twice"),
        (b"- seed\n", "key: value"),
        (b"", "key: value"),
        (b"extends: mine.yaml\n", "extends itself"),
        (b"extends: pencil-cifar\n", "Did you mean pencil-cifar10"),
        (b"# caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(distlnl.ConfigError, match=message):
        config.load(tmp_path / "mine.yaml")


def test_an_unknown_model_leaves_the_folder_free_for_another_try(noisy, tmp_path):
    with pytest.raises(distlnl.ConfigError, match="Did you mean resnet18"):
        distlnl.train(noisy, tmp_path, overrides=["model.name=resnet-18"])
    assert distlnl.train(noisy, tmp_path, overrides=SMALL | {"epochs": 1}).rows == 90


def test_the_manual_lists_every_setting(request):
    manual = (request.config.rootpath / "docs/configuration.md").read_text()
    assert [key for key in config.KEYS if f"`{key}`" not in manual] == []
