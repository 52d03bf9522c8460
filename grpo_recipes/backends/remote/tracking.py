"""How a remote job logs to W&B. It is told this machine's mode, host and entity, and a login only where asked."""

import os

from grpo_recipes.run.run import Run
from grpo_recipes.worker.wandb_mode import LOGIN_VARIABLES, Choice, Wish, describe_choice, find_wish


def job_variables(run: Run) -> dict[str, str]:
    """W&B's settings files stay here. Without the host, a key for a team's own server would go to the public one."""
    wish = _wish(run)
    variables = {
        # The job's machines may have a login of their own.
        "WANDB_MODE": None if wish.is_for_lack_of_login else wish.mode,
        "WANDB_BASE_URL": None if wish.is_usual_host else wish.host,
        "WANDB_ENTITY": wish.entity,
    }
    return {name: value for name, value in variables.items() if value}


def describe_job(run: Run, sees_home: bool) -> str:
    """The plan's line. With `sees_home`, the job reads the file that `wandb login` writes."""
    wish = _wish(run)
    way = f"set backend.secrets.WANDB_API_KEY={'FILE' if sees_home else 'SECRET'}"
    own_login = "unless its machines have their own"
    if wish.is_for_lack_of_login:
        choice = Choice("disabled", f"the job gets no login, {own_login}.\nTo log online, {way}")
    elif wish.mode != "online":
        choice = Choice(wish.mode, wish.reason)
    elif _passed_login(run):
        choice = Choice("online", f"the job gets its login from {_passed_login(run)}")
    elif sees_home and find_wish(run, _variables(run) | {"WANDB_API_KEY": ""}).login:
        choice = Choice("online", "the job finds your login in your home folder.\nOffline if it cannot reach the host")
    else:
        later = "or run `wandb sync` on the results"
        choice = Choice("offline", f"the job gets no login, {own_login}.\nTo log online, {way}, {later}")
    return describe_choice(run, wish, choice)


def _wish(run: Run) -> Wish:
    return find_wish(run, _variables(run), _passed_login(run))


def _variables(run: Run) -> dict[str, str]:
    given = run.backend.options.get("env") or {}
    return dict(os.environ) | {name: str(value) for name, value in given.items()}


def _passed_login(run: Run) -> str | None:
    for setting in ("secrets", "plain_secrets", "env"):
        if set(LOGIN_VARIABLES).intersection(run.backend.options.get(setting) or ()):
            return f"backend.{setting}"
    return None
