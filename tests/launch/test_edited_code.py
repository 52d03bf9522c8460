"""A resume notices an edit to the person's own code, and nothing else."""

import json
import sys

import pytest

from grpo_recipes.launch.code_digests import code_digests
from grpo_recipes.store.files import write_json, write_text
from tests.support import runs

FILES = {
    "own_reward.py": "import json, numpy\nfrom own_lib.parts import scale\n\ndef score(completion, example):\n"
    "    import own_late\n    return scale.BY * (example.answer in completion)\n",
    "own_late.py": "X = 1\n",
    "own_lib/__init__.py": "X = 1\n",
    "own_lib/parts/scale.py": "from ..limits import *\nBY = 1\n",
    "own_lib/limits.py": "import own_lib\nX = 1\n",
    "own_lib/unused.py": "X = 1\n",
    "own_judge.py": "def judge(completion, example):\n    return True\n",
    "own_tool.py": 'def look(word: str) -> str:\n    """Looks."""\n    return word\n',
    "own_stage.py": "class Stage: ...\n",
}
REWARD = "reward.terms.share._target_=own_reward.score"
OTHERS = ["reward.judge._target_=own_judge.judge", "tools.use.look._target_=own_tool.look"]
OTHERS += ["method.stages.mine._target_=own_stage.Stage"]


@pytest.fixture
def install(monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.startswith("own_")]:
            del sys.modules[name]

    def install(folder):
        forget()
        for name, text in FILES.items():
            write_text(folder / name, text)
        monkeypatch.syspath_prepend(folder)
        return folder

    yield install
    forget()


def test_an_edit_shows_in_every_module_that_training_imports(install, tmp_path):
    install(tmp_path)
    run = runs.compose("experiment=toy", REWARD, *OTHERS)
    for name, text in FILES.items():
        before = code_digests(run)
        (tmp_path / name).write_text(f"{text}Y = 2\n")
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        assert [key for key, _ in code_digests(run).items() - before.items()] == [module] * ("unused" not in name)
    assert len(before) == len(FILES) - 1


def test_a_move_a_comment_and_other_line_ends_are_no_edit(install, tmp_path):
    install(tmp_path / "here")
    before = code_digests(runs.compose("experiment=toy", REWARD))
    file = install(tmp_path / "there") / "own_reward.py"
    file.write_bytes(b"# Why.\n\n" + file.read_bytes().replace(b"    ", b"\t").replace(b"\n", b"\r\n"))
    assert code_digests(runs.compose("experiment=toy", REWARD)) == before
    file.write_text("def broken(:")
    assert code_digests(runs.compose("experiment=toy", REWARD))["own_reward"] != before["own_reward"]


def test_this_package_and_libraries_may_be_upgraded():
    assert code_digests(runs.compose("tools=calculator")) == {}


def test_a_package_that_was_installed_from_a_folder_is_the_persons_own(install, tmp_path):
    packages = install(tmp_path / "site-packages")
    for name, text in {"METADATA": "Name: own", "top_level.txt": "own_reward", "direct_url.json": "{}"}.items():
        write_text(packages / "own-1.dist-info" / name, text)
    assert list(code_digests(runs.compose("experiment=toy", REWARD))) == ["own_reward", "toy_task"]


@pytest.mark.slow
def test_a_resume_is_refused_after_an_edit_unless_the_person_insists(install, toy, cli, tmp_path):
    code, command = install(tmp_path / "code"), [*toy, REWARD, "eval.size=0"]
    folder = runs.train(*command, "trainer.max_steps=1")
    (code / "own_lib/parts/scale.py").write_text("BY = 2\n")
    before = runs.file_contents(folder.path)
    for words in (command, ["resume", folder.path]):
        output = cli(*words, "trainer.max_steps=2", status=2)
        assert "The code of own_lib.parts.scale was edited" in output
        assert "check.ignore=[code]" in output
    assert runs.file_contents(folder.path) == before
    assert "was edited" in cli("resume", folder.path, "trainer.max_steps=2", "check.ignore=[code]")
    assert "was edited" not in cli("check", *command, "trainer.max_steps=3")

    (code / "own_lib/parts/scale.py").write_text("BY = 3\n")
    state = json.loads(folder.state.read_text())
    del state["code"]
    write_json(folder.state, state)
    assert "was edited" not in cli("check", *command, "trainer.max_steps=3")
