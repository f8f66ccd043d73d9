"""Every script under envs/ and trainers/, and every example in the manual, runs."""

import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from made_up_football import events

import torchtzmg as tz
from torchtzmg.cli.main import COMMANDS, main
from torchtzmg.config import ExploitConfig, TrainConfig

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted([*ROOT.glob("envs/*.py"), *ROOT.glob("trainers/*.py")])
# Blocks marked `console` are set-up or long benchmarks, and are not run.
EXAMPLE = re.compile(r"^```(python|sh|csv)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_scripts(script):
    finished = subprocess.run([sys.executable, script, "--quick"], capture_output=True, text=True, timeout=500)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_manual(page):
    names = {}
    events(8, 100).write_parquet("events.parquet")  # the football page's first step
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        elif language == "csv":
            Path("example.csv").write_text(code)
            assert len(tz.load_logs("example.csv")) == code.count("\n") - 1
        else:
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "torchtzmg"
                main(arguments)


def test_the_reference_is_complete():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    settings = [field.name for config in (TrainConfig, ExploitConfig) for field in fields(config)]
    assert [name for name in [*tz.__all__, *COMMANDS, *settings] if f"`{name}" not in reference] == []


def test_the_tags_are_documented(soccer_run):
    page = (ROOT / "docs" / "runs.md").read_text("utf-8")
    tags = {re.sub(r"_(low|high|2)$", "", tag) for tag in [*soccer_run.history[0], *soccer_run.final]}
    assert [tag for tag in tags if f"`{tag}" not in page] == []
