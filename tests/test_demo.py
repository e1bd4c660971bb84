import json
import re
import subprocess
import sys

from pictures import colour_folders


def test_the_demo_corrects_labels_and_beats_plain_training(tmp_path):
    command = [sys.executable, "-m", "distlnl", "demo", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert result["labels_right_before"] < 0.61
    assert result["labels_right_after"] >= 0.85
    assert result["accuracy"] >= result["plain_accuracy"] + 0.15
    assert "2 Ray workers" in done.stderr
    assert "pid=" not in done.stderr and "pid=" in (tmp_path / "distlnl-demo/ray.log").read_text()


def test_the_readme_commands_run(request, tmp_path):
    """With the small network in place of the pretrained one, which needs a download."""
    colour_folders(tmp_path / "photos")
    colour_folders(tmp_path / "new-photos")
    lines = re.findall(
        r"^distlnl ([^#\n]*)", (request.config.rootpath / "README.md").read_text(), re.MULTILINE
    )
    assert len(lines) >= 3
    for words in map(str.split, lines):
        words += ["model.name=small", "epochs=3"] * (words[0] == "train")
        subprocess.run([sys.executable, "-m", "distlnl", *words], cwd=tmp_path, check=True)
    assert {"labels.csv", "report.html", "model.safetensors"} <= {
        p.name for p in (tmp_path / "run").iterdir()
    }
