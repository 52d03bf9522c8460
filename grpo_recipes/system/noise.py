"""Keeps the libraries' warnings and download bars off the terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from grpo_recipes.system.secrets import redact

_LIBRARIES = ("transformers", "huggingface_hub", "datasets", "accelerate", "trl", "torch")


class _Redacted(io.StringIO):
    def write(self, text: str) -> int:
        return super().write(redact(text))


@contextmanager
def captured_noise() -> Iterator[io.StringIO]:
    """Collects what the libraries log, for the run's log file."""
    import huggingface_hub.utils
    import transformers  # It installs its handler on import.

    noise = _Redacted()
    loggers = [logging.getLogger(name) for name in _LIBRARIES]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    had_bars = not huggingface_hub.utils.are_progress_bars_disabled()
    with warnings.catch_warnings(), redirect_stdout(noise):
        warnings.showwarning = lambda message, *_, **__: print(message, file=noise)
        transformers.logging.disable_progress_bar()
        for logger in loggers:
            logger.handlers, logger.propagate = [logging.StreamHandler(noise)], False
        try:
            yield noise
        finally:
            for logger, (handlers, propagate) in zip(loggers, before, strict=True):
                logger.handlers, logger.propagate = handlers, propagate
            if had_bars:
                transformers.logging.enable_progress_bar()
