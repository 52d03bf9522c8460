"""The GPUs and local disks of SageMaker's instance types, as EC2's DescribeInstanceTypes reports them."""

import re

from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.hardware import GB, Hardware

# For each size: its GPUs, and its NVMe disk in decimal gigabytes.
_SMALL = {"xlarge": (1, 250), "2xlarge": (1, 450), "4xlarge": (1, 600), "8xlarge": (1, 900)}
_G4 = {"xlarge": (1, 125), "2xlarge": (1, 225), "4xlarge": (1, 225), "8xlarge": (1, 900)}
_G5 = {**_SMALL, "12xlarge": (4, 3800), "16xlarge": (1, 1900), "24xlarge": (4, 3800), "48xlarge": (8, 7600)}
_G6 = {**_SMALL, "12xlarge": (4, 3760), "16xlarge": (1, 1880), "24xlarge": (4, 3760), "48xlarge": (8, 7520)}
# For each family: its GPU, that GPU's memory in MiB, and its sizes.
_FAMILIES = {
    "g4dn": ("T4", 16384, {**_G4, "12xlarge": (4, 900), "16xlarge": (1, 900)}),
    "g5": ("A10G", 22888, _G5),
    "g6": ("L4", 22888, _G6),
    "g6e": ("L40S", 45776, _G5),
    "p4d": ("A100", 40960, {"24xlarge": (8, 8000)}),
    "p4de": ("A100", 81920, {"24xlarge": (8, 8000)}),
    "p5": ("H100", 81920, {"4xlarge": (1, 3800), "48xlarge": (8, 30400)}),
    "p5e": ("H200", 144384, {"48xlarge": (8, 30400)}),
    "p5en": ("H200", 144384, {"48xlarge": (8, 30400)}),
    "p6-b200": ("B200", 183359, {"48xlarge": (8, 30400)}),
}
_INSTANCES = {
    f"ml.{family}.{size}": (gpu, memory, count, disk)
    for family, (gpu, memory, sizes) in _FAMILIES.items()
    for size, (count, disk) in sizes.items()
}


def has_local_disk(instance_type: str) -> bool:
    """SageMaker then adds no volume. The SDK's own test for this misses the newest families."""
    return not re.match(r"ml\.(p[23]|[cmrt]\d[^d.]*)\.", instance_type)


def instance_hardware(instance_type: str, processes: int | None, nodes: int, volume_gb: int) -> Hardware:
    volume = None if has_local_disk(instance_type) else volume_gb
    if re.fullmatch(r"ml\.[cmrt]\d[\w-]*\.(\d*xlarge|large|medium)", instance_type):
        return Hardware(processes or 1, nodes, disk_gb=volume)
    if instance_type in _INSTANCES:
        gpu, memory, count, disk = _INSTANCES[instance_type]
        if (processes or count) > count:
            raise InputError(f"backend.processes={processes}: {instance_type} has {count} GPUs. Set it to null.")
        return Hardware(processes or count, nodes, gpu, memory / 1024, disk * 1e9 / GB)
    if processes and re.fullmatch(r"ml\.[gp][\w-]+\.\d*xlarge", instance_type):
        return Hardware(processes, nodes, "GPU", disk_gb=volume)
    raise InputError(
        f"backend.instance_type={instance_type}: not a known type. {suggestion(instance_type, _INSTANCES)} "
        "For a newer GPU type, also set backend.processes to its number of GPUs."
    )
