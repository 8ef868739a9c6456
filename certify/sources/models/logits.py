"""What a config says is done to the logits after the head."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from certify.kernel.errors import InputError
from certify.sources.models.config import Config
from certify.sources.reading import Reading

_SOFT_CAP = re.compile(r"(final_|output_)?logits?_soft_?cap(ping)?|softcap")
_MAY_SCALE = re.compile(
    r"logit|soft_?cap|mup_(width|output)|dim_model_base|^width_scale"
    r"|(^|lm_)(head|output)_(mult|scal)|(head|output|classifier|calibration)_temp|^temperature($|_scal)"
)
_MAY_REORDER = re.compile(
    r"prior(?!ity|iti)|logits?_(bias|adjust|offset|mask)|norm(alize)?_(lm_)?head$"
    r"|use_ordered_embeddings|vocabulary_map"
)
_OF_OTHER_LAYERS = re.compile(
    r"attn|attention|router|gate|mlp|contrastive|auxiliary|_to_keep|_init_|per_cell|^output_logits$"
)
_NESTED = ("text_config", "decoder")


@dataclass(frozen=True)
class ConfigNumber:
    """A number in the config, and what the model takes where the key is missing."""

    key: str
    default: float | None = None

    def of(self, config: Config) -> float | None:
        if config.get(self.key, self.default) is None:
            return None
        return config.number(self.key, self.default)


@dataclass(frozen=True, kw_only=True)
class Steps:
    """What an architecture does to its head's output, in this order."""

    factor: ConfigNumber | None = None
    divisor: ConfigNumber | None = None
    soft_cap: ConfigNumber | None = None
    # Keys that its config has only for the sake of another task's head.
    unused: frozenset[str] = frozenset()

    @property
    def known_keys(self) -> frozenset[str]:
        return self.unused | {x.key for x in vars(self).values() if isinstance(x, ConfigNumber)}

    def apply(self, reading: Reading, config: Config) -> None:
        if self.factor:
            reading.scale *= self.factor.of(config) or 1
        if self.divisor:
            reading.scale /= self.divisor.of(config) or 1
        if self.soft_cap and config.get(self.soft_cap.key) != 0:
            reading.soft_cap = self.soft_cap.of(config)


def capped(default: float | None, key: str = "final_logit_softcapping") -> Steps:
    return Steps(soft_cap=ConfigNumber(key, default))


COHERE_STEPS = Steps(factor=ConfigNumber("logit_scale", 0.0625))
GRANITE_STEPS = Steps(divisor=ConfigNumber("logits_scaling"))

# For causal language models that are not listed families. The same key can mean opposite things.
STEPS = {
    f"{name}ForCausalLM": steps
    for name, steps in {
        **dict.fromkeys(["GraniteMoe", "GraniteMoeHybrid", "GraniteMoeShared"], GRANITE_STEPS),
        **dict.fromkeys(["GraniteSWA", "GraniteMoeSWA"], GRANITE_STEPS),
        "HyperCLOVAX": Steps(factor=ConfigNumber("logits_scaling")),
        "Cohere2Moe": COHERE_STEPS,
        "CohereCompass": Steps(factor=ConfigNumber("logit_scale")),
        "FalconH1": Steps(factor=ConfigNumber("lm_head_multiplier")),
        **dict.fromkeys(["Beam", "VaultGemma", "Inkling2", "Inkling2Loop"], capped(30)),
        "Gemma4Unified": capped(None),
        "NanoChat": capped(15),
        "RecurrentGemma": capped(30, "logits_soft_cap"),
        "xLSTM": capped(30, "output_logit_soft_cap"),
    }.items()
}
# These classifiers share their config with a language model, but not what it does to its logits.
STEPS |= {
    name: Steps(unused=frozenset({key}))
    for key, names in {
        "final_logit_softcapping": (
            *("Gemma2ForTokenClassification", "BeamForTokenClassification"),
            *("Gemma3ForSequenceClassification", "Gemma3TextForSequenceClassification"),
        ),
        "logit_scale": ("CohereCompassTextForSequenceClassification",),
        "dim_model_base": ("MiniCPM3ForSequenceClassification",),
    }.items()
    for name in names
}


def _unexplained(config: Config, steps: Steps) -> list[str]:
    """The keys that are set to something that could have an effect, and that `steps` leaves."""
    nested = [part for name in _NESTED if isinstance(part := config.values.get(name), Mapping)]
    settings = [setting for part in (config.values, *nested) for setting in part.items()]
    keys = dict.fromkeys(key for key, value in settings if not _is_neutral(key, value, config))
    return [key for key in keys if key not in steps.known_keys and not _OF_OTHER_LAYERS.search(key)]


def _is_neutral(key: str, value: object, config: Config) -> bool:
    if key == "temperature" and not config.is_classifier:
        return True  # It is a default for sampling.
    is_factor_of_one = value == 1 and value is not True and not _SOFT_CAP.search(key)
    return not value or is_factor_of_one


def refuse_reordering(config: Config, steps: Steps, source: str) -> None:
    for key in filter(_MAY_REORDER.search, _unexplained(config, steps)):
        raise InputError(
            f"the config of {source} sets {key}, which may change which class wins and is not "
            "understood: save the head as the model applies it"
        )


def note_ignored_keys(reading: Reading, config: Config, steps: Steps) -> None:
    """For an architecture whose code is known, and does not look at these keys."""
    reading.warnings += [
        f"the config sets {key}, which is not applied: {config.architecture} in transformers "
        "does not use it"
        for key in _unexplained(config, steps)
        if _MAY_REORDER.search(key) or _MAY_SCALE.search(key)
    ]


def note_unknown_keys(reading: Reading, config: Config, steps: Steps) -> None:
    """For an architecture whose code is not known, so that any of these keys may be in use."""
    _drop_padding(reading, config)
    for key in filter(_MAY_SCALE.search, _unexplained(config, steps)):
        text = f"the config sets {key}, whose effect on the logits is not known"
        value = config.get(key)
        # No flag gives a cap. Language models all apply it alike, and classifiers on them do not.
        is_cap = _SOFT_CAP.fullmatch(key) and not config.is_classifier
        if is_cap and isinstance(value, int | float) and value > 0:
            reading.soft_cap = config.number(key)
            text = f"the config sets {key}, which is read as a soft cap on logits of unknown scale"
        reading.unknown_scale = reading.unknown_scale or text
        reading.warnings.append(text)


def _drop_padding(reading: Reading, config: Config) -> None:
    """A model with this setting cuts its logits short, so the other rows are no rivals."""
    rows, stored = config.get("unpadded_vocab_size"), len(reading.weights)
    if isinstance(rows, int) and 1 < rows < stored and stored == config.vocabulary_size:
        reading.weights = reading.weights[:rows].copy()
        reading.bias = None if reading.bias is None else reading.bias[:rows]
        reading.warnings.append(f"only the {rows} rows of unpadded_vocab_size are read")
