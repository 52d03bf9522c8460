"""Approximate prices of SageMaker's training instances. docs/results.md says where they are from."""

from grpo_recipes.core.hardware import Price

_SIZES = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge", "24xlarge", "48xlarge")
_BY_SIZE = {
    "g4dn": (0.74, 0.94, 1.51, 2.72, 4.89, 5.44, None, None),
    "g5": (1.41, 1.52, 2.03, 3.06, 7.09, 5.12, 10.18, 20.36),
    "g6": (1.13, 1.22, 1.65, 2.52, 5.75, 4.25, 8.34, 16.69),
    "g6e": (2.61, 2.80, 3.76, 5.66, 13.12, None, 18.83, 37.66),
    "m5": (0.23, 0.46, 0.92, None, None, None, None, None),
}
_DOLLARS_PER_HOUR = {"ml.p4d.24xlarge": 25.25, "ml.p5.48xlarge": 63.30} | {
    f"ml.{family}.{size}": price for family, row in _BY_SIZE.items() for size, price in zip(_SIZES, row, strict=True)
}
PRICED_TYPES = [name for name, price in _DOLLARS_PER_HOUR.items() if price]


def list_price(instance_type: str, spot: bool) -> Price | None:
    amount = _DOLLARS_PER_HOUR.get(instance_type)
    if not amount:
        return None
    source = f"the approximate on-demand price of {instance_type} in us-west-2 in 2026"
    return Price(amount, source + ("; spot costs less" if spot else ""))
