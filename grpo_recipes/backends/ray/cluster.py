"""Ray's client for its Jobs API, with a time limit on each request and errors that name the fix."""

import logging
import os
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError, ServiceError, first_line, missing_extra, refuse
from grpo_recipes.system.host import temporary_environment
from grpo_recipes.system.retries import retry

PAUSES = (1.0, 2.0, 4.0)
# It takes the place of the address that a job's record has.
MOVED = "GRPO_RECIPES_RAY_ADDRESS"
EXISTS = "already exists"
_TIMEOUT_SECONDS = (10, 120)


class Unknown(InputError):
    """The cluster has no such job."""


def connect(address: str) -> Any:
    refuse(missing_extra("ray", "ray", "backend=ray"))
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, data: Any = None, json_data: Any = None) -> Any:
            return request(address, method, endpoint, data=data, json=json_data)

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
    # Ray would prefer these variables to the address, and refuse to go on without a token even where none is needed.
    with temporary_environment(RAY_ADDRESS=None, RAY_API_SERVER_ADDRESS=None):
        try:
            return Client(address, headers={"Authorization": ""})
        except (RuntimeError, ValueError, KeyError, Unknown) as error:
            raise InputError(
                f"backend.address={address} answers, but not as Ray's dashboard does ({first_line(error)}). "
                "The dashboard's usual port is 8265. If a login page stands before it, set RAY_AUTH_TOKEN."
            ) from error


def node_resources(address: str) -> list[dict[str, float]] | None:
    """Of each living node. None if the cluster does not say, since a proxy may pass on only the Jobs API."""
    try:
        reply = request(address, "GET", "/api/v0/nodes", params={"limit": 10000}).json()
        return [node["resources_total"] for node in reply["data"]["result"]["result"] if node["state"] == "ALIVE"]
    except (InputError, ServiceError, ValueError, KeyError, TypeError):
        return None


def request(address: str, method: str, endpoint: str, **options: Any) -> Any:
    """All of the API's requests can be repeated, since a job is created under a name of ours."""
    token = _token()
    return retry(
        lambda: _request_once(address, method, endpoint, token, options), PAUSES, lambda e: isinstance(e, ServiceError)
    )


def _request_once(address: str, method: str, endpoint: str, token: str | None, options: dict[str, Any]) -> Any:
    import requests

    url = address.rstrip("/") + endpoint
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        reply = requests.request(method, url, headers=headers, timeout=_TIMEOUT_SECONDS, **options)
    except requests.exceptions.SSLError as error:
        if "WRONG_VERSION_NUMBER" in str(error):
            raise InputError(f"{address} does not use TLS. Write the address with http://.") from error
        raise InputError(
            f"The certificate of {address} is not trusted ({first_line(error)}). "
            "Name the file of its authority in REQUESTS_CA_BUNDLE."
        ) from error
    except requests.RequestException as error:
        trouble = type(error).__name__
    else:
        # Ray refuses a second job of the same name with status 500.
        if (reply.status_code < 500 and reply.status_code != 429) or EXISTS in reply.text:
            return _accepted(reply, address, endpoint, bool(token))
        trouble = f"status {reply.status_code}: {_last_line(reply.text)}"
    raise ServiceError(f"Ray at {address} did not answer ({trouble}). Check the address and any port forwarding.")


def _accepted(reply: Any, address: str, endpoint: str, has_token: bool) -> Any:
    status = reply.status_code
    if status in (401, 403) and not has_token:
        raise InputError(f"Ray at {address} needs its token. Set RAY_AUTH_TOKEN, or put it in ~/.ray/auth_token.")
    if status in (401, 403):
        raise InputError(
            f"Ray at {address} refuses the token. Set RAY_AUTH_TOKEN to the cluster's, or RAY_AUTH_MODE=disabled for "
            "a cluster that has none."
        )
    # To the client, an unknown package is one that it must upload.
    if status >= 400 and not (status == 404 and endpoint.startswith("/api/packages/")):
        kind = Unknown if status == 404 else InputError
        raise kind(f"Ray at {address} refuses the request (status {status}: {_last_line(reply.text)}).")
    return reply


def _token() -> str | None:
    """From the places where Ray's own programs look, in their order."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return None
    token = os.environ.get("RAY_AUTH_TOKEN", "")
    if not token:
        named = os.environ.get("RAY_AUTH_TOKEN_PATH")
        try:
            token = Path(named or "~/.ray/auth_token").expanduser().read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            if named:
                problem = f"RAY_AUTH_TOKEN_PATH={named} cannot be read ({error.strerror}). Correct it."
                raise InputError(problem) from error
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("Ray's token has a line break or other odd signs. Set RAY_AUTH_TOKEN to the token alone.")
    return token or None


def _last_line(text: str) -> str:
    """Ray puts a full stop on a line of its own after a traceback."""
    return text.strip().rstrip(".\n").rpartition("\n")[2][:300]
