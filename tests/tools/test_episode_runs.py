import statistics

import pytest
import torch

from grpo_recipes.store.files import read_json, read_lines
from grpo_recipes.system.energy import energy_counter
from tests.support import gradients, models, runs

pytestmark = pytest.mark.slow


@pytest.fixture
def episodes(tmp_path):
    return [
        f"model.id={models.write_caller(tmp_path / 'model')}",
        f"output_dir={tmp_path}/run",
        "experiment=toy_episodes",
    ]


def test_a_policy_learns_to_call_resumes_exactly_and_needs_its_tool(episodes, cli, tmp_path):
    episodes += ["trainer.max_steps=16", "strategy=full", "trainer.learning_rate=5e-3"]
    whole = runs.train(*episodes, f"output_dir={tmp_path}/whole")
    steps, evaluation = whole.read_metrics(), whole.read_evaluation()
    assert (
        statistics.fmean(step["reward"] for step in steps[-4:])
        > statistics.fmean(step["reward"] for step in steps[:4]) + 0.2
    )
    assert {"episodes/turns", "tools/look/calls", "tools/look/failures", "rewards/price/mean"} <= steps[0].keys()
    assert whole.read_state()["share_prompts"]
    assert evaluation["gain"]["low"] > 0
    roles = [message["role"] for message in read_lines(whole.samples)[0]["after"]["episode"]["messages"]]
    assert roles[:2] == ["assistant", "tool"]
    assert '<pre class="tool">yes</pre>' in whole.report.read_text()

    runs.train(*episodes, "trainer.max_steps=7")
    torch.testing.assert_close(runs.weights(runs.train(*episodes)), runs.weights(whole), rtol=0, atol=0)

    cli("eval", whole.path, "tools=none", f"output_dir={tmp_path}/without")
    assert read_json(tmp_path / "without/eval.json")["after"]["accuracy"] < evaluation["after"]["accuracy"]
    assert "look" not in read_lines(tmp_path / "without/eval_samples.jsonl")[0]["prompt"]


@pytest.mark.parametrize("gather", ["true", "false"])
@pytest.mark.oldest_torch
def test_two_zero3_ranks_with_uneven_episodes_finish(episodes, monkeypatch, gather):
    monkeypatch.setenv("TOY_UNEVEN", "1")
    settings = [*runs.ZERO3, "trainer.max_steps=2", "eval.size=3", f"trainer.ds3_gather_for_generation={gather}"]
    folder = runs.train(*episodes, *settings, "trainer.ddp_timeout=60", "trainer.max_completion_length=20")
    assert folder.read_state()["distributed"] == "zero3"
    # Only the first rank's half of the episodes can have a second turn.
    assert any(1 < step["episodes/turns"] < 2 for step in folder.read_metrics())


def test_an_energy_term_that_cannot_be_measured_is_off_and_says_so(episodes):
    term = ["reward.terms.energy._target_=grpo_recipes.rewards.costs.energy", "reward.terms.energy.budget=100"]
    folder = runs.train(
        *episodes,
        *term,
        "reward.terms.energy.weight=-0.1",
        "trainer.max_steps=1",
        "eval.size=0",
        "trainer.log_completions=true",
    )
    off = energy_counter() is None
    assert (folder.read_metrics()[0]["rewards/energy/mean"] is None) == off
    assert ("energy cost is off" in str(folder.read_state()["warnings"])) == off


@pytest.mark.parametrize(
    "settings", [{}, {"lora": True, "beta": 0.1, "loss_type": "grpo", "num_iterations": 2}], ids=str
)
@pytest.mark.parametrize("family", models.FAMILIES)
def test_shared_and_stock_paths_give_the_same_gradients_on_episodes(tmp_path, family, settings):
    model = models.write_caller(tmp_path, family)
    (stock_logs, stock), (logs, shared) = (
        gradients.train(gradients.episodes(shares), model, max_completion_length=30, **settings)
        for shares in (False, True)
    )
    assert logs[0]["tools/call_frequency"] > 1
    assert logs[0]["computed_tokens"] < stock_logs[0]["computed_tokens"] / 1.5
    assert max(gradient.abs().max() for gradient in stock[0].values()) > 1e-3
    torch.testing.assert_close(shared, stock, rtol=0, atol=2e-5)


@pytest.mark.parametrize("shares", [False, True])
def test_tool_tokens_carry_no_gradient(tmp_path, monkeypatch, shares):
    seen = []

    class Watching(gradients.GrpoTrainer):
        def _compute_loss(self, model, inputs):
            self.inputs = inputs
            return super()._compute_loss(model, inputs)

        def _get_per_token_logps_and_entropies(self, *arguments, **options):
            log_probs, *rest = super()._get_per_token_logps_and_entropies(*arguments, **options)
            if log_probs.requires_grad:
                log_probs.register_hook(lambda gradient, inputs=self.inputs: seen.append((gradient, inputs)))
            return log_probs, *rest

    monkeypatch.setattr(gradients, "GrpoTrainer", Watching)
    gradients.train(gradients.episodes(shares), models.write_caller(tmp_path), max_completion_length=30, beta=0.1)
    # No scripted reply has the word `yes`, which is the tool's result, or `user`, which opens its turn.
    given = torch.tensor([models.WORDS.index(word) for word in ("yes", "user", "assistant", "<unknown>")])
    of_tools = torch.cat([gradient[torch.isin(inputs["completion_ids"], given)] for gradient, inputs in seen])
    of_calls = torch.cat([gradient[inputs["completion_ids"] == gradients.CALL] for gradient, inputs in seen])
    assert len(of_tools) > 50
    assert not of_tools.any()
    assert of_calls.any()


def test_the_recipe_has_its_values_and_asks_for_its_documents(cli, toy, tmp_path):
    run = runs.compose("experiment=orchestrator")
    assert list(run.tools.use) == ["calculator", "think", "code_interpreter", "web_search"]
    assert run.has_8bit_reference
    assert (run.trainer["max_steps"], run.trainer["num_train_epochs"], run.trainer["save_total_limit"]) == (-1, 10, 3)
    assert "tools.use.web_search.documents=" in cli("check", "experiment=orchestrator", toy[0], status=2)
