"""Checks the settings of an evaluation that asks servers, before any request is paid for."""

from collections.abc import Iterator

from grpo_recipes.config.schema import ModelPrice
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.run.run import Run


def check_servers(run: Run, has_baseline: bool) -> Iterator[Finding]:
    settings = run.eval
    for name, price in {"eval.price": settings.price, "eval.baseline_price": settings.baseline_price}.items():
        is_by_token = (price.input, price.output, price.cached_input) != (None, None, None)
        if is_by_token and price.per_hour is not None:
            yield Finding(f"{name} has prices for tokens and for an hour. Keep one of the two kinds.")
        elif is_by_token and None in (price.input, price.output):
            yield Finding(f"{name} needs both {name}.input and {name}.output, in dollars for a million tokens.")
    if not settings.baseline_endpoint and (settings.baseline_key_variable or settings.baseline_request):
        yield Finding("eval.baseline_key_variable and eval.baseline_request are for eval.baseline_endpoint. Set it.")
    if settings.baseline_price != ModelPrice() and not has_baseline:
        yield warning("eval.baseline_price has no effect, since there is no eval.baseline.")
