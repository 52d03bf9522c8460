"""What `--help` prints."""

from grpo_recipes.config.compose import group_options

# For each verb: its arguments, what it does, and an example's arguments.
_VERBS = {
    "check": (
        "[SETTINGS] [probe=true] [trial=true] [--json]",
        "Print the plan, its cost and every problem. A probe samples here; a trial is a short job on the backend.",
        "experiment=quickstart probe=true",
    ),
    "resume": (
        "RUN [SETTING=VALUE ...]",
        "Go on with a run from its stored settings and rows, wherever its folder now is.",
        "runs/one trainer.max_steps=200",
    ),
    "data": (
        "[SETTINGS] [split=train]",
        "Print the usable examples as JSON Lines, or those of one split.",
        "dataset=file dataset.path=calls.jsonl",
    ),
    "synthesize": (
        "TOOLS teacher.endpoint=URL [teacher.model=NAME] out=FILE [rows=200] [states=FILE] [examples=FILE] "
        "[variants=2] [budget=DOLLARS] [budget_tokens=N] [dataset.path=PROMPTS [min_reward=0.7]] [dry_run=true]",
        "Have a larger model write checked rows for live tools, or for those in dataset.tools.",
        "dataset.tools=tools.json teacher.endpoint=http://127.0.0.1:8080/v1 rows=200 out=rows.jsonl",
    ),
    "score": (
        "completions=FILE [SETTINGS]",
        "Score a JSON Lines file of `id` and `completion` with the run's rewards.",
        "completions=answers.jsonl dataset=builtin",
    ),
    "eval": (
        "[RUN] [SETTINGS] [eval.endpoint=URL] [--json]",
        "Evaluate a model, a run's result or what a server answers, without training.",
        "runs/one eval.dataset=bfcl",
    ),
    "chat": (
        "RUN [row=ID] [tools=NAME] [tools.SETTING=VALUE ...]",
        "Talk to a run's model. Its calls run on live tools, or you type their results.",
        "runs/one",
    ),
    "report": ("RUN", "Draw report.html, curves.png and metrics.csv again.", "runs/one"),
    "compare": ("RUN_OR_SWEEP... [out=FILE.html] [--json]", "Print and draw how runs differ.", "runs/one runs/two"),
    "export": (
        "RUN DEST [stage=NAME] [merge=false] [dtype=bfloat16] [format=gguf [quantize=TYPE] [converter=FOLDER]] "
        "[push=OWNER/NAME] [private=false] [fingerprints=true]",
        "Write a model that serves without this package.",
        "runs/one my-model",
    ),
    "status": ("RUN [--json]", "Say how far a run or a sweep has come, on any backend.", "runs/one"),
    "logs": ("RUN [follow=true]", "Print a run's log. -f follows it too.", "runs/one -f"),
    "stop": ("RUN", "Have a run or a sweep save and stop.", "runs/one"),
    "fetch": ("RUN [weights=false]", "Bring a remote run's results and model into its folder.", "runs/one"),
    "mirror-image": ("[SETTINGS]", "Copy backend.image into the account's private ECR.", "backend.region=eu-west-1"),
}
_GENERAL = """\
Improve a language model with GRPO and verifiable rewards.

usage: grpo-recipes [VERB] [GROUP=NAME ...] [SETTING=VALUE ...] [FLAGS]

verbs (VERB --help has the options of each):
  (none)        Check, then train. The same command with the same output_dir resumes.
{verbs}

groups:
{groups}

common settings:
  output_dir  seed  model.id  dataset.path  dataset.train_size  eval.size  share_prompts
  eval.dataset  batch.prompts_per_step  backend.processes  trainer.FIELD (any field of TRL's GRPOConfig)
  sft.FIELD (any field of TRL's SFTConfig)  augment.decline  eval.min_accuracy  eval.no_worse

flags:
  --cfg job [--resolve]    print every setting
  --config-dir DIR         add your own groups and _target_s
  --config-name NAME       start from your own NAME.yaml, in --config-path DIR or here
  -sc install=bash         print a script for tab completion, also for zsh and fish
  -m                       sweep over comma-separated values, or search with sweep=optuna
  --json                   print one JSON document, for check, eval, status and compare
  --hydra-help, --version

example: grpo-recipes experiment=quickstart"""


def general_help(config_dir: str | None) -> str:
    verbs = "\n".join(f"  {verb:<13} {purpose}" for verb, (_, purpose, _) in _VERBS.items())
    groups = "\n".join(f"  {name:<13} {' '.join(found)}" for name, found in group_options(config_dir).items())
    return _GENERAL.format(verbs=verbs, groups=groups)


def usage(verb: str) -> str:
    return f"{verb} {_VERBS[verb][0]}"


def verb_help(verb: str) -> str:
    _, purpose, example = _VERBS[verb]
    return f"{purpose}\n\nusage: grpo-recipes {usage(verb)}\n\nexample: grpo-recipes {verb} {example}"
