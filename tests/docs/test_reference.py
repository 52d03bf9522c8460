"""docs/reference.md is what the schema and the groups give."""

import runpy

from tests.support.sandbox import ROOT


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/make_reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == generated, "Run scripts/reference."
