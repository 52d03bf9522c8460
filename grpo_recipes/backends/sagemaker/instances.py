"""The GPUs of SageMaker's instance types, from AWS's instance specifications."""

import re

from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.hardware import Hardware

_G_SIZES = {"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 4, "16xlarge": 1}
_LARGE_G_SIZES = {**_G_SIZES, "24xlarge": 4, "48xlarge": 8}
_FAMILIES = {
    "g4dn": ("T4", 16, _G_SIZES),
    "g5": ("A10G", 24, _LARGE_G_SIZES),
    "g6": ("L4", 24, _LARGE_G_SIZES),
    "g6e": ("L40S", 48, _LARGE_G_SIZES),
    "p4d": ("A100", 40, {"24xlarge": 8}),
    "p4de": ("A100", 80, {"24xlarge": 8}),
    "p5": ("H100", 80, {"4xlarge": 1, "48xlarge": 8}),
    "p5e": ("H200", 141, {"48xlarge": 8}),
    "p5en": ("H200", 141, {"48xlarge": 8}),
    "p6-b200": ("B200", 179, {"48xlarge": 8}),
}
_INSTANCES = {
    f"ml.{family}.{size}": (gpu, memory, count)
    for family, (gpu, memory, sizes) in _FAMILIES.items()
    for size, count in sizes.items()
}


def instance_hardware(instance_type: str, processes: int | None, nodes: int) -> Hardware:
    if re.fullmatch(r"ml\.[cmrt]\d\w*\.(\d*xlarge|large|medium)", instance_type):
        return Hardware(processes or 1, nodes)
    if instance_type in _INSTANCES:
        gpu, memory, count = _INSTANCES[instance_type]
        if (processes or count) > count:
            raise InputError(f"backend.processes={processes}: {instance_type} has {count} GPUs. Set it to null.")
        return Hardware(processes or count, nodes, gpu, memory)
    if processes and re.fullmatch(r"ml\.[gp][\w-]+\.\d*xlarge", instance_type):
        return Hardware(processes, nodes, "GPU")
    raise InputError(
        f"backend.instance_type={instance_type}: not a known type. {suggestion(instance_type, _INSTANCES)} "
        "For a newer GPU type, also set backend.processes to its number of GPUs."
    )
