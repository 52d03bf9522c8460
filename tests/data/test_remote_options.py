"""The options that name a file or a module are marked, so that a remote job is sent what they name."""

import pytest

from grpo_recipes import compose
from grpo_recipes.backends.remote.own_code import OwnCode


@pytest.mark.parametrize(
    ("overrides", "sent"),
    [
        (["tools=web_search", "tools.use.web_search.documents=text"], {"text/a.csv"}),
        *(([f"dataset={name}", "dataset.path=text"], {"text/a.csv"}) for name in ("file", "xlam", "toucan", "bfcl")),
        (["dataset=mix", "dataset.parts.a=file", "dataset.parts.a.path=text"], {"text/a.csv"}),
        (["dataset=file", "dataset.task=my_rows", "dataset.tools=tools.json"], {"my_rows.py", "tools.json"}),
        (["dataset=file", "dataset.task=text", "dataset.path=someone/on-the-hub"], set()),
    ],
)
def test_a_job_gets_what_the_options_name_and_nothing_else(tmp_path, monkeypatch, overrides, sent):
    (tmp_path / "text").mkdir()
    for name, content in {"text/a.csv": "", "tools.json": "[]", "my_rows.py": "def read(row, folder): ..."}.items():
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    everything = compose(*overrides).to_settings()
    own, settings = OwnCode(), {name: everything[name] for name in ("dataset", "tools")}
    assert own.add_settings(settings) == settings
    assert own.files.keys() == sent
    assert not own.requirements
