import subprocess
import sys

from grpo_recipes.backends.remote.own_code import OwnCode
from tests.support.guard.sitecustomize import outside_host


def test_own_modules_travel_with_what_they_import_and_the_files_that_they_name(tmp_path, monkeypatch):
    files = {
        "my_reward.py": "import json, yaml, absent\nfrom my_tools.text import clean\nopen('words.txt'), open('.env')",
        "my_tools/__init__.py": "",
        "my_tools/text.py": "",
        "my_tools/table.csv": "",
        **dict.fromkeys(["words.txt", "prices/all.csv", ".env", "unrelated.py"], ""),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    own = OwnCode()
    own.add_module("my_reward.score")
    options = own.add_options({"mode": "prices", "tables": ["prices/all.csv", __file__], "mark": "/"})
    moved = f"outside{__file__}"
    assert options == {"mode": "prices", "tables": ["prices/all.csv", moved], "mark": "/"}
    assert own.files.keys() == files.keys() - {".env", "unrelated.py"} | {moved}
    assert [line.partition("==")[0] for line in own.requirements] == ["PyYAML"]


def test_the_guard_tells_loopback_from_everything_else():
    """The events are only raised here. No socket is opened."""
    assert outside_host("socket.connect", (None, ("127.0.0.1", 80))) is None
    assert outside_host("socket.getaddrinfo", ("service.example", 443)) == "service.example"
    event = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    assert subprocess.run([sys.executable, "-c", event], capture_output=True).returncode == 97


def test_every_section_with_a_target_sends_its_module_and_its_marked_paths(tmp_path, monkeypatch):
    stage = "from grpo_recipes.core.paths import LocalPath, ModuleName\n"
    stage += "class Stage:\n    def __init__(self, notes: list[LocalPath] | None, task: ModuleName, **more): ..."
    files = {
        "my_stage.py": stage,
        "my_teacher.py": "import only_in_the_job",
        "my_backend.py": "",
        "notes/a.txt": "",
        "my_task.py": "",
    }
    for name, text in (files | {"word/b.txt": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    section = {
        "_target_": "my_stage.Stage",
        "notes": ["notes"],
        "word": "word",
        "task": "my_task",
        "teacher": {"_target_": "my_teacher.f"},
    }
    settings = {"method": {"stages": {"a": section}}, "backend": {"_target_": "my_backend.B"}, "output_dir": "./word"}
    own = OwnCode()
    assert own.add_settings(settings, staying=[settings["backend"]]) == settings
    assert own.files.keys() == files.keys() - {"my_backend.py"}
