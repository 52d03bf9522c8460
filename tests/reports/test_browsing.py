"""The filters, the sampled groups and the parts' charts, in a browser."""

from grpo_recipes.reports.wrong_rows import MOST_SHOWN
from grpo_recipes.store.files import write_lines
from tests.reports.scripted_runs import call, sampled_steps, scripted_run

MARKUP = '"]) </style></option><img src=x>'


def requests_shown(page):
    return [text.split()[-1] for text in page.locator("#wrong .sample:visible .request").all_inner_texts()]


def choose(page, title, label):
    page.select_option(f'select[name="{title}"]', label=label)
    return requests_shown(page)


def test_wrong_rows_are_filtered_by_tool_and_mistake_together(finished, tmp_path, cli, open_page):
    answers = [
        ("cancel", "No.", call("refund")),
        ("cancel", call("cancel"), call("cancel", "y")),
        ("refund", "No.", call("refund", "y")),
        (None, "Done.", call("refund")),
        (MARKUP, "No.", call("ada@example.com")),
        ("cancel", "No.", call("cancel")),
    ]
    folder = scripted_run(finished(), tmp_path, answers)
    cli("report", folder.path)
    page = open_page(folder.report)
    assert requests_shown(page) == ["1", "3", "0", "2", "4"]
    assert choose(page, "Mistake", "wrong arguments (2)") == ["1", "2"]
    assert choose(page, "Expected tool", "cancel (2)") == ["1"]
    assert choose(page, "Mistake", "any") == ["1", "0"]
    assert choose(page, "Change", "still wrong (3)") == ["0"]
    assert choose(page, "Expected tool", "(no call) (1)") == []
    assert choose(page, "Expected tool", f"{MARKUP} (1)") == ["4"]
    page.reload()
    assert choose(page, "Called tool", "refund (3)") == ["3", "0", "2"]
    assert "ada@" not in folder.report.read_text()
    assert not page.locator("img, script").count()


def test_a_page_with_very_many_rows_and_parts_stays_small_and_keeps_the_rare_kinds(finished, tmp_path, cli, open_page):
    answers = [("common", "No.", "No.")] * (MOST_SHOWN + 50) + [("rare", "No.", call("rare", "y"))]
    courses = {f"tool_{n}": (0.5, 0.5, 1) for n in range(1500)} | {"dies": (0.9, 0, 20)}
    folder = scripted_run(finished(), tmp_path, answers, metrics=sampled_steps(courses, 60, 64))
    cli("report", folder.path)
    page = open_page(folder.report)
    assert page.locator("#wrong .sample").count() == MOST_SHOWN
    assert choose(page, "Expected tool", "rare (1)") == [str(MOST_SHOWN + 50)]
    captions = page.locator("#part-history figcaption").all_inner_texts()
    assert len(captions) == 12
    assert captions[0].startswith("dies (collapsed)")
    assert "more parts" in captions[-1]
    assert folder.report.stat().st_size < 1 << 20


def test_a_group_shows_its_rewards_advantages_and_verdicts_with_its_text_masked(finished, copy_of, cli, open_page):
    folder = copy_of(finished())
    first, *others = folder.grpo.read_groups()
    best = first["completions"][0]
    best |= {"spans": [{"by_model": True, "text": f"{MARKUP} ada@example.com"}], "correct": False, "mistake": "no_call"}
    write_lines(folder.grpo.groups, [first, *others, first | {"step": 13}])
    cli("report", folder.path)
    page = open_page(folder.report)
    assert page.locator(".group").count() == 24
    shown = page.locator(".completion").first.inner_text()
    assert f"no call\nreward {best['reward']:.2f}, advantage +{best['advantage']:.2f}" in shown
    assert f"{MARKUP} [e-mail 1]" in shown

    folder.grpo.groups.unlink()
    cli("report", folder.path)
    assert "Sampled groups" not in folder.report.read_text()
