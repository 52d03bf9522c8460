"""A task that a tiny random model learns in a few steps, defined the way a user would define one."""

import os
import random
import signal
import time
from dataclasses import replace
from pathlib import Path

from grpo_recipes import Example

CALL = '<tool_call>{"name":"look","arguments":{}}</tool_call>'


def examples(rows: int, padding: int = 0, with_tools: bool = False):
    chance = random.Random(0)
    for number in range(rows):
        request = " ".join(chance.choices("abcdefghi", k=chance.randint(6, 14)))
        # Makes a row large on disk, while its prompt stays short.
        request += f" {chance.randbytes(padding).hex()}" if padding else ""
        tools = [{"name": "f", "description": f"Does {request[::-1]} ."}] if with_tools else []
        yield Example(str(number), [{"role": "user", "content": request}], tools, "yes")


def in_categories(rows: int):
    return (replace(row, columns={"category": ("even", "odd")[int(row.id) % 2]}) for row in examples(rows))


def starts_with_answer(completion, example):
    return completion.split()[:1] == [example.answer]


def share_of_answer(completion, example):
    # Lets a test act while the run is still going. The checks before a launch score a thousand texts.
    time.sleep(float(os.environ.get("TOY_PAUSE", 0)) * ("RANK" in os.environ))
    assert os.environ.get("TOY_NEEDS") is None or os.environ[os.environ["TOY_NEEDS"]] == "open-sesame"
    words = completion.split()
    return words.count(example.answer) / 6 + starts_with_answer(completion, example)


def hangs(completion, example):
    time.sleep(600 * ("RANK" in os.environ))
    return share_of_answer(completion, example)


def constant(completion, example):
    return 0.5


def broken(completion, example):
    if "RANK" in os.environ:  # The checks before a launch would find it otherwise.
        raise KeyError("no such thing")
    return 0.0


def freeze_in_save(step):
    """Holds the worker inside the save of a checkpoint, after its weights and before the rest."""
    from transformers import Trainer

    save = Trainer._save_rng_state

    def frozen(self, output_dir):
        if self.state.global_step == step:
            Path(os.environ["TOY_FROZEN"]).touch()
            time.sleep(600)
        save(self, output_dir)

    Trainer._save_rng_state = frozen


if "RANK" in os.environ and "TOY_FROZEN" in os.environ:
    freeze_in_save(9)


def die_in_save(step):
    """Kills the last rank inside the save of a checkpoint, after its weights and before the rest."""
    from transformers import Trainer

    save = Trainer._save_rng_state

    def fatal(self, output_dir):
        if self.state.global_step == step and self.args.process_index == self.args.world_size - 1:
            if died := os.environ.get("TOY_DIED"):
                Path(died).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        save(self, output_dir)

    Trainer._save_rng_state = fatal


if "RANK" in os.environ and os.environ.get("TOY_DIES_AT") and not os.path.exists(os.environ.get("TOY_DIED", "")):
    die_in_save(int(os.environ["TOY_DIES_AT"]))


def hold_in_step(step):
    """Keeps a job inside that step until it is told to stop, or until the file that TOY_RELEASE names exists."""
    from transformers.trainer_callback import CallbackHandler

    begin = CallbackHandler.on_step_begin
    files = [os.environ["GRPO_RECIPES_STOP_FILE"], os.environ.get("TOY_RELEASE", "")]

    def held(self, args, state, control, **options):
        if state.global_step + 1 == step:
            print("The toy is held.", flush=True)
            while not any(map(os.path.exists, files)):
                time.sleep(0.1)
            time.sleep(float(os.environ.get("TOY_LINGERS", 0)))
        return begin(self, args, state, control, **options)

    CallbackHandler.on_step_begin = held


if "RANK" in os.environ and "TOY_HELD_IN" in os.environ:
    hold_in_step(int(os.environ["TOY_HELD_IN"]))


def lose_from_checkpoints(name):
    """Stands for a disk that drops a file after it was written."""
    from grpo_recipes.store import checkpoints

    seal = checkpoints.seal
    checkpoints.seal = lambda checkpoint, *rest: (seal(checkpoint, *rest), (checkpoint / name).unlink())


if "RANK" in os.environ and "TOY_LOSES" in os.environ:
    lose_from_checkpoints(os.environ["TOY_LOSES"])


def generous(completion, example):
    return 1.0


def right_by_row(completion, example, every: int):
    """A judge that takes anything as correct in every so many rows, and nothing in the others. 0 takes no row."""
    return bool(every) and int(example.id) % every == 0


def right_in_even_rows(completion, example):
    """And in the others by chance, about one time in three."""
    return int(example.id) % 2 == 0 or len(completion) % 3 == 0


def share_in_odd_rows(completion, example):
    """The other rows never have a signal."""
    return share_of_answer(completion, example) + len(completion) / 100 if int(example.id) % 2 else 0.0


def episodes(rows: int):
    call = {"role": "assistant", "content": CALL}
    episode = [call, {"role": "tool", "content": "yes"}, {"role": "assistant", "content": "yes"}]
    return (replace(row, demonstration=episode) for row in examples(rows))


def never_applies(completion, example):
    return None


def as_list(completion, example):
    return [1.0]


def not_a_number(completion, example):
    return float("nan")


def any_call(completion, example):
    return "<tool_call>" in completion


def fails_on_request(completion, example, fail: bool = False, level: int = 0):
    """Stands for a machine that has run out of something, until the variable TOY_MENDED is set."""
    if fail and level and "RANK" in os.environ and "TOY_MENDED" not in os.environ:
        raise OSError("no room left")
    return share_of_answer(completion, example)
