"""The plan before a run, as figures for a program to read."""

from typing import Any

from grpo_recipes.launch.plan import Plan
from grpo_recipes.launch.resume import Start


def plan_figures(plan: Plan, start: Start) -> dict[str, Any]:
    hardware, data = plan.hardware, plan.data.summary()
    seconds = 0.0 if start.finished else plan.duration.after(start.steps).total
    hourly = hardware.dollars_per_hour
    return {
        "warnings": plan.warnings,
        "folder": plan.run.folder.path,
        "finished_already": start.finished,
        "model": plan.run.model.id,
        "rows": data["rows"],
        "dropped": data["dropped"],
        "notes": plan.data.dropped.notes,
        "longest_prompt_tokens": data["longest_prompt_tokens"],
        "steps": {name: stage.steps for name, stage in plan.work.stages.items()},
        "hardware": {"nodes": hardware.nodes, "processes": hardware.processes, "gpu": hardware.gpu},
        "estimate": {
            "memory_bytes": round(plan.estimate.needed),
            "disk_bytes": round(plan.estimate.disk),
            "seconds": round(seconds),
            "dollars": None if hourly is None else hourly * seconds / 3600,
        },
        "better": plan.better,
    }
