"""The benchmark runs. Its figures are not judged here."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_measures_every_row(tmp_path):
    command = [sys.executable, "-m", "bench", "tiphys", "--apps", "4", "--json", tmp_path / "figures.json"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    result = subprocess.run(command, env=env, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())["tiphys"]
    assert len(figures) == 11 and all(figure in result.stdout for figure in figures)
    assert figures["API requests"] > 4 * 5 and figures["Git requests"] >= 3 and figures["memory MiB"] > 0
