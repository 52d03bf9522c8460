"""`tools=bfcl`: the environment of BFCL's multi-turn cases. Each row brings its own tools."""

from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.rewards.environment.bfcl_multi_turn import FAILED, Simulator, is_case, package_folder
from grpo_recipes.tools.snapshots import public_attributes


class Bfcl:
    def __init__(self) -> None:
        package_folder()

    def reset(self, example: Example) -> None:
        if not is_case(example.answer):
            raise InputError(
                f"tools=bfcl: the example {example.id} is not one of BFCL's multi-turn cases. Use dataset=bfcl "
                "'dataset.categories=[multi_turn_base]'."
            )
        self._simulator = Simulator(example.answer)

    @property
    def state(self) -> dict[str, Any]:
        return {name: public_attributes(each, objects_as_text=True) for name, each in self._simulator.instances.items()}

    def _call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """As in BFCL, a tool runs even before the model has been shown it."""
        result = self._simulator.call(name, arguments)
        if result.startswith(FAILED):
            raise RuntimeError(result.removeprefix(FAILED))
        return result

    @staticmethod
    def _files_for_a_job() -> dict[str, Path]:
        """Installing the package there would also install its old numpy."""
        root = package_folder()
        patterns = ("__init__.py", "constants/*.py", "eval_checker/__init__.py", "eval_checker/multi_turn_eval/**/*.py")
        return {str(file.relative_to(root.parent)): file for pattern in patterns for file in root.glob(pattern)}
