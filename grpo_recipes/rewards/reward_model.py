"""`reward=reward_model`: a sequence classifier scores the conversation, as it does in TRL."""

import functools
from typing import Any

from pydantic import PositiveInt

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Example
from grpo_recipes.core.paths import LocalPath
from grpo_recipes.rewards.term import BatchReward, Job, Samples, as_messages


class RewardModel(BatchReward):
    is_model = True

    def __init__(self, model: LocalPath, revision: str | None = None, batch_size: PositiveInt = 8) -> None:
        super().__init__()
        self._name = model
        self._revision = revision
        self._batch_size = batch_size
        self._model: Any = None

    def jobs(self, batch: Samples) -> list[Job]:
        self.load()  # Here, since a download must not count against the time limit of a call.
        places = list(range(len(batch.completions)))
        parts = [places[start : start + self._batch_size] for start in range(0, len(places), self._batch_size)]
        return [Job(part, functools.partial(self._scores, batch, part)) for part in parts]

    def try_here(self) -> bool:
        """The launching machine may have no room for the weights."""
        import transformers

        config = self._loaded(transformers.AutoConfig)
        if config.num_labels != 1 or not any("SequenceClassification" in name for name in config.architectures or ()):
            raise InputError(f"reward: {self._name} is no reward model. Name a sequence classifier with one output.")
        return False

    def load(self) -> None:
        """Once a trainer has set up ZeRO-3, transformers would shard this model too."""
        import torch
        import transformers

        if self._model is not None:
            return
        self.try_here()
        on_gpu = torch.cuda.is_available()
        model = self._loaded(transformers.AutoModelForSequenceClassification, dtype="auto" if on_gpu else "float32")
        self._tokenizer = tokenizer = self._loaded(transformers.AutoTokenizer)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        # The score is read at the last token that is not padding.
        model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
        self._model = model.to("cuda" if on_gpu else "cpu").eval()

    def _scores(self, batch: Samples, places: list[int]) -> list[float]:
        import torch

        texts = [self._text(batch.completions[place], batch.examples[place]) for place in places]
        self._tokenizer.truncation_side = "left"  # The reply matters most.
        limits = getattr(self._model.config, "max_position_embeddings", None), self._tokenizer.model_max_length
        inputs = self._tokenizer(
            texts,
            return_tensors="pt",
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=min(filter(None, limits)),
            add_special_tokens=not self._tokenizer.chat_template,
        )
        with torch.no_grad():
            return self._model(**inputs.to(self._model.device)).logits[:, 0].float().tolist()

    def _text(self, completion: str, example: Example) -> str:
        messages: list[Any] = [*example.messages, *as_messages(completion)]
        if self._tokenizer.chat_template:
            return self._tokenizer.apply_chat_template(messages, tokenize=False)
        return "\n\n".join(message["content"] for message in messages)

    def _loaded(self, kind: Any, **options: object) -> Any:
        try:
            return kind.from_pretrained(self._name, revision=self._revision, **options)
        except (OSError, ValueError) as error:
            raise InputError(
                f"reward: the reward model {self._name} cannot be loaded ({first_line(error)})."
            ) from error
