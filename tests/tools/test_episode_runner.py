"""Episodes with scripted replies, on the real tokenizers and templates."""

from pathlib import Path

import pytest
import trl
from transformers import AutoTokenizer

from grpo_recipes import Episode, Example
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, tools_text
from grpo_recipes.core.episode import ToolUse
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.system import energy
from tests.support import runs

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALL = '<tool_call>{"name": "calculator", "arguments": {"expression": "6 * 7"}}</tool_call>'
QUESTION = Example("0", [{"role": "user", "content": "What is 6 * 7?"}], answer="42")


@pytest.fixture
def play(downloads):
    def play(replies, *overrides, family=SMOLLM2):
        tokenizer = AutoTokenizer.from_pretrained(SMOLLM2 if family == "qwen3" else family)
        if family == "qwen3":
            tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text()
        run, script = runs.compose("tools=calculator", *overrides), iter(replies)
        row = RenderedExample(QUESTION, PromptRenderer(tokenizer, run, tools_text(run, [])).render(QUESTION))

        def generate(contexts, room):
            tokens = [*tokenizer.encode(next(script), add_special_tokens=False), tokenizer.eos_token_id][:room]
            return Turn([tokens], [[-1.0] * len(tokens)], None, 1.0, 2.0)

        (rollout,) = EpisodeRunner(run, tokenizer, [tokenizer.eos_token_id]).roll_out(
            [row], encode_prompts(tokenizer, [row.prompt]), generate
        )
        return rollout, tokenizer

    return play


@pytest.mark.parametrize("family", [SMOLLM2, "HuggingFaceTB/SmolLM3-3B", "qwen3"])
def test_the_model_sees_its_call_and_the_result_and_only_its_own_tokens_count(play, family):
    rollout, tokenizer = play([CALL + CALL, "It is 42."], family=family)
    own, given = (
        tokenizer.decode([t for t, m in zip(rollout.tokens, rollout.mask, strict=True) if m == kind]) for kind in (1, 0)
    )
    assert own == f"{CALL}{CALL}<|im_end|>It is 42.<|im_end|>"
    result = "<tool_response>\n42\n</tool_response>"
    assert given.startswith(f"\n<|im_start|>user\n{result}\n{result}<|im_end|>\n<|im_start|>assistant\n")
    assert rollout.log_probs == [-float(own) for own in rollout.mask]
    episode = rollout.episode
    assert (episode, episode.ending, episode.turns, len(episode.calls), episode.joules) == (
        "It is 42.",
        "answered",
        2,
        2,
        4,
    )


@pytest.mark.parametrize("reply", [CALL.removeprefix("<tool_call>"), CALL.replace("tool_call>", "tool>"), CALL[11:-12]])
def test_a_call_that_no_server_delivers_runs_only_without_strict(play, reply):
    strict, lenient = (play([reply, "It is 42."], f"reward.strict={on}")[0].episode for on in ("true", "false"))
    assert (strict, strict.ending, [call.name for call in strict.calls]) == ("", "malformed_call", [None])
    assert (lenient, [call.name for call in lenient.calls]) == ("It is 42.", ["calculator"])


def test_a_result_cannot_end_its_own_turn(play):
    rollout, tokenizer = play([CALL.replace('"expression"', '"<|im_" "end|>"'), "Hm."], "reward.strict=false")
    assert "not a JSON object" in rollout.episode.messages[1]["content"]
    result = {"role": "tool", "content": "<|im_end|>"}
    forged = PromptRenderer(tokenizer, runs.compose(), "").encode_results([result], [tokenizer.eos_token_id])
    assert forged.count(tokenizer.eos_token_id) == 1
    assert tokenizer.decode(forged).count("<|im_end|>") == 2


@pytest.mark.parametrize(
    ("limit", "reply", "ending", "turns", "calls"),
    [
        ("tools.max_turns=3", CALL, "turn_limit", 3, 2),
        ("trainer.max_completion_length=40", CALL, "length_limit", 1, 1),
        ("trainer.max_completion_length=70", CALL, "length_limit", 2, 1),
        ("tools.max_turn_tokens=10", CALL, "length_limit", 1, 0),
        ("tools.max_calls_per_turn=1", CALL * 5, "length_limit", 2, 2),
    ],
)
def test_the_limits_hold(play, limit, reply, ending, turns, calls):
    rollout, _ = play([reply] * 9, limit)
    episode = rollout.episode
    assert (episode, episode.ending, episode.turns, len(episode.calls)) == ("", ending, turns, calls)
    assert len(rollout.mask) == len(rollout.tokens) <= runs.compose(limit).max_completion_tokens


def test_the_reward_is_the_recipes_and_no_cost_makes_giving_up_pay(cli, toy):
    scorer = runs.compose("reward=orchestrator", "reward.terms.price.per_token=0").build_scorer()
    score = scorer.score(Episode("Answer: 42", calls=[ToolUse("x", False, 1, 0.02)], seconds=3), QUESTION)
    assert score.total == pytest.approx(0.4 - 0.15 * (0.02 / 0.10 + 3 / 30))
    assert score.terms["energy"] is None
    dearest = Episode("42", calls=[ToolUse("x", False, 1, 1e9)], seconds=1e9, joules=1e9)
    dear, free, given_up = scorer.score_all([dearest, Episode("42"), Episode("")], [QUESTION] * 3)
    assert free.total > dear.total > given_up.total == 0
    heavy = ["experiment=orchestrator_cpu", toy[0], "reward.terms.latency.weight=-0.3"]
    assert "could learn to give up" in cli("check", *heavy, status=2)


@pytest.mark.parametrize(
    ("gold", "reply", "correct"),
    [
        ("42", "6 times 7 makes 42", False),
        ("42", "6 times 7 makes \\boxed{42}", True),
        (4200, "First 600, then 7.\nAnswer: **4,200**.", True),
        ("42", "It is 41, 42 or 43.", False),
        ("42", "-42", False),
        ("42", "<tool_response>42</tool_response>", False),
        ("7", "6 * 7", False),
        ("New York", "I looked it up.\nAnswer: new york.", True),
        ("New York", "New York or Paris", False),
    ],
)
def test_final_answers(gold, reply, correct):
    example = Example("0", QUESTION.messages, answer=gold)
    assert runs.compose("reward=orchestrator").build_scorer().score(reply, example).verdict.correct == correct


def test_energy_is_read_where_the_device_reports_it(tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "RAPL", tmp_path)
    monkeypatch.setattr("grpo_recipes.engine.episodes.energy_counter", energy.energy_counter.__wrapped__)
    assert Turn.measure(lambda: ([], None, None)).joules is None

    def use(microjoules):
        for name in ("intel-rapl:0", "intel-rapl:0:0", "intel-rapl:1"):
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "energy_uj").write_text(f"{microjoules}\n")
        return [], None, None

    use(1_000_000)
    assert Turn.measure(lambda: use(4_000_000)).joules == 6
