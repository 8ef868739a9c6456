"""A model's config.json, as it is written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from certify.kernel.errors import InputError

LANGUAGE_TASKS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForMaskedLM")


@dataclass(frozen=True)
class Config:
    """Read raw: transformers rewrites some flags as it loads them, such as T5's tying."""

    values: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        """A model that also takes images keeps most of its settings in `text_config`."""
        text = self.values.get("text_config")
        if key in self.values or not isinstance(text, Mapping):
            return self.values.get(key, default)
        return text.get(key, default)

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if not isinstance(value, int | float) or not 0 < value < 1e300:
            raise InputError(f"{key} in config.json must be a number above 0, not {value!r}")
        return value

    @property
    def architecture(self) -> str | None:
        """The name of the model's class, or of a timm model's design."""
        names = self.get("architectures") or []
        if not isinstance(names, list):
            raise InputError("architectures in config.json must be a list")
        if "pretrained_cfg" in self.values:
            return str(self.get("architecture"))
        return " and ".join(map(str, names)) or None

    @property
    def vocabulary_size(self) -> object:
        return self.get("decoder_vocab_size") or self.get("vocab_size")

    def counts_tokens(self, rows: int) -> bool:
        return rows in (self.vocabulary_size, self.get("unpadded_vocab_size"))

    @property
    def is_classifier(self) -> bool:
        return "Classification" in (self.architecture or "")

    @property
    def classes(self) -> object:
        """How many rows the head should have, or None for a task that does not say."""
        if self.is_classifier:
            return len(self.class_names) or self.get("num_labels", 2)
        is_language_model = (self.architecture or "").endswith(LANGUAGE_TASKS)
        return self.vocabulary_size if is_language_model else None

    @property
    def class_names(self) -> list[str]:
        names = self.get("id2label") or self.get("label_names")
        if isinstance(names, Mapping):
            by_index = {str(k): name for k, name in names.items()}
            names = [by_index.get(str(k)) for k in range(len(names))]
        return list(map(str, names)) if isinstance(names, list) and None not in names else []
