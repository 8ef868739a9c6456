"""The tensors that a PEFT adapter changes around the head, as peft's own merge leaves them."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, row_slices, widen
from certify.sources.guards import listed
from certify.sources.models.family import Family
from certify.sources.tensors import Tensor, Tensors, is_in_block, named_like_head

# The wrappers that peft puts around a module, which the merged model does not have.
_WRAPPER = re.compile(r"^base_model\.model\.|(?<=\.)(token_adapter|base_layer|modules_to_save)\.")
_ADDITION = re.compile(r"(.+?)\.(lora_.+|trainable_tokens_delta)")
_LORA, _ROWS = {"lora_A.weight", "lora_B.weight"}, {"trainable_tokens_delta"}
# Settings that leave a LoRA layer as W + s B A. Any other must be off, if the head has one.
_PLAIN_SETTINGS = re.compile(
    r"r|lora_(alpha|dropout|bias)|(rank|alpha|layers)_pattern|use_rslora|bias|init_lora_weights"
    r"|(target|exclude)_modules|\w*modules_to_(save|tie)|layers_to_transform|fan_in_fan_out"
    r"|trainable_token_indices|ensure_weight_tying|inference_mode|(peft|task)_type|peft_version"
    r"|base_model_name_or_path|revision|auto_mapping|megatron_core|qalora_group_size|eva_config"
)
# The other initialisations change the base model's weights whenever the adapter is loaded.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_MERGE_IT = "merge it with peft, and name the merged model"


class Adapter:
    def __init__(self, source: str, settings: Mapping[str, Any], stored: Tensors) -> None:
        kind = settings.get("peft_type")
        known = kind in ("LORA", "TRAINABLE_TOKENS") and not settings.get("layer_replication")
        require(known, f"{source} is an adapter of a kind that is not read ({kind}): {_MERGE_IT}")
        self.source, self.settings, self.warnings = source, settings, list[str]()
        # Whole tensors, by their names in the merged model; and what is added to each module.
        self.replaced: dict[str, Tensor] = {}
        self.additions: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key in (key for key in stored if ".original_module." not in key):
            name = _WRAPPER.sub("", key)
            if addition := _ADDITION.fullmatch(name):
                self.additions[addition[1]][addition[2]] = stored[key]
            else:
                self.replaced[name] = replace(stored[key], name=name)

    def saved_heads(self) -> dict[str, Tensor]:
        """The whole tensors of those modules that may be a head, and have nothing added."""
        return {
            name: tensor
            for name, tensor in self.replaced.items()
            if _may_be_head(name) and name.rpartition(".")[0] not in self.additions
        }

    def changes(self, base: Tensors, family: Family, *, tied: bool) -> dict[str, Tensor]:
        """What to lay over the base model's tensors, by the names that those have."""
        heads, embeddings = family.spelt(family.head), family.spelt(family.embeddings)
        changed = {
            spelling: replace(tensor, name=spelling)
            for name, tensor in self.replaced.items()
            if name.removesuffix(".weight") not in (*heads, *embeddings)
            for spelling in _stored_as(name, base, family) or [name]
        }
        name = family.stored(family.head, base, ".weight")
        stored = name or (tied and family.stored(family.embeddings, base, ".weight"))
        saved = family.stored(family.head, self.replaced, ".weight")
        if not (saved or stored):
            return changed
        head = self.replaced[saved] if saved else base[str(stored)]
        head = replace(head, name=name or saved or f"{heads[0]}.weight")
        if resized := family.stored(family.embeddings, self.replaced, ".weight"):
            require(
                saved or self.replaced[resized].shape[0] == head.shape[0],
                f"{self.source} has more embeddings than its base, but no head to go with them: "
                "add the head to modules_to_save",
            )
        module = self._module_that_adds(heads, embeddings if tied else [])
        if module and self.additions[module].keys() == _ROWS:
            head = self._with_rows(head, module)
        elif module:
            head = self._with_lora(head, module)
        return changed | ({head.name: head} if saved or module else {})

    def stray_norm(self, base: Tensors, family: Family, used: str) -> str | None:
        """A norm that the adapter replaces under a name that neither the base nor `used` has."""
        norms = (name for name in self.replaced if re.search("(?i)norm|ln_", name))
        return next((x for x in norms if x not in used and not _stored_as(x, base, family)), None)

    def _module_that_adds(self, heads: list[str], tied_to: list[str]) -> str | None:
        """The module whose additions reach the head."""
        own, shared = (next(filter(self.additions.get, x), None) for x in (heads, tied_to))
        for module in self.additions.keys() - {own}:
            misplaced = _may_be_head(f"{module}.weight")
            require(not misplaced, f"{self.source} changes {module}, which is no known head")
        if shared is None:
            return own
        saves_head = any(x in heads for x in self.settings.get("modules_to_save") or ())
        same_rows = all(self.additions[x].keys() == _ROWS for x in (shared, own or shared))
        require(
            same_rows and self._indices(shared) == self._indices(own or shared) and not saves_head,
            f"{self.source} changes {shared}, which is tied to the head, so the head depends on "
            f"whether the adapter is merged: {_MERGE_IT}",
        )
        return shared

    def _indices(self, module: str) -> Any:
        indices = self.settings.get("trainable_token_indices") or self.settings.get("token_indices")
        if not isinstance(indices, dict):
            return indices
        own = (x for suffix, x in indices.items() if module.endswith(suffix))
        return next(own, None) or (next(iter(indices.values())) if len(indices) == 1 else None)

    def _with_rows(self, head: Tensor, module: str) -> Tensor:
        """Despite its name, the delta takes the place of the rows."""
        indices, rows = self._indices(module), self.additions[module]["trainable_tokens_delta"]
        fits = isinstance(indices, list) and rows.shape == (len(indices), *head.shape[1:])
        require(fits, f"the token indices of {self.source} do not fit its {rows}")
        beyond = [str(k) for k in indices if not (isinstance(k, int) and 0 <= k < head.shape[0])]
        require(
            not beyond,
            f"{self.source} trains the tokens {listed(beyond)}, which {head} has no rows for: "
            "save it with save_embedding_layers=True, or name the resized model with --base",
        )
        weights = head.floats()
        weights[indices] = _as_stored(rows.floats(), head)
        return _computed(head, weights, f"with the rows of {rows.name}")

    def _with_lora(self, head: Tensor, module: str) -> Tensor:
        parts, settings = self.additions[module], self.settings
        others = [key for key, x in settings.items() if x and not _PLAIN_SETTINGS.fullmatch(key)]
        others += sorted(parts.keys() ^ _LORA)
        if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
            others.append(str(start))
        unusual = f"{self.source} has no plain LoRA on its head ({listed(others)})"
        require(not others, f"{unusual}: {_MERGE_IT}")
        down, up = (widen(parts[f"lora_{x}.weight"].floats()) for x in "AB")
        rank = self._setting("r", "rank_pattern", module)
        alpha = self._setting("lora_alpha", "alpha_pattern", module)
        if (up.shape, down.shape) != ((head.shape[0], rank), (rank, head.shape[1])):
            raise InputError(f"the LoRA of {self.source}, of rank {rank}, does not fit {head}")
        scaling = alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
        weights = head.floats()
        for part in row_slices(len(weights), down.shape[1], cells=2**16):
            # A sum in a fixed order gives the same hash on every machine, and BLAS would not.
            change = sum(map(np.outer, up[part].T, down))
            weights[part] = _as_stored(weights[part] + scaling * change, head)
        self.warnings.append(
            f"the LoRA on the head is merged and rounded to {head.dtype}: an adapter that is run "
            "unmerged rounds otherwise"
        )
        return _computed(head, weights, f"plus {scaling:g} times the LoRA of {module}")

    def _setting(self, key: str, overrides: str, module: str) -> float:
        """The first pattern that the module's name ends in overrides the general value."""
        patterns = (self.settings.get(overrides) or {}).items()
        own = (x for pattern, x in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
        value = next(own, self.settings.get(key))
        if not isinstance(value, int | float):
            raise InputError(f"{key} of the adapter {self.source} is {value!r}, not a number")
        return value


def _may_be_head(name: str) -> bool:
    is_hidden_layer = re.search(r"pre_classifier|dense|transform\b|(?i:norm)", name)
    return named_like_head(name) and not is_in_block(name) and not is_hidden_layer


def _stored_as(name: str, base: Tensors, family: Family) -> list[str]:
    """An adapter names tensors as the running model does, and a checkpoint may not."""
    biases = family.spelt(family.bias)
    stems = [name.removeprefix(prefix) for prefix in family.prefixes if name.startswith(prefix)]
    spellings = biases if name in biases else [name, *family.spelt(f"*{stem}" for stem in stems)]
    return [spelling for spelling in spellings if spelling in base]


def _as_stored(values: Floats, head: Tensor) -> Floats:
    import ml_dtypes

    types = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16, "float64": np.float64}
    return values.astype(types.get(head.dtype, np.float32))


def _computed(head: Tensor, weights: Floats, how: str) -> Tensor:
    return replace(head, read=weights.copy, read_rows=weights.__getitem__, how=how)
