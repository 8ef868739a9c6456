"""What is said of a model whose head cannot be read as its config describes it."""

import re

from certify.kernel.errors import InputError
from certify.sources.guards import listed
from certify.sources.models.config import Config
from certify.sources.models.family import Family
from certify.sources.picking import NEVER_HEADS
from certify.sources.state.reading import suggestions
from certify.sources.tensors import Tensors, at_hand, matrix_names

_ALTERED = re.compile(r"qweight|scale|lora_|base_layer|packed|quant")


def hint(config: Config, tensors: Tensors, source: str) -> str:
    """The end of a refusal. Where the config gives the head's size, only that size is suggested."""
    known = at_hand(tensors)
    fitting = {name: x for name, x in known.items() if x.shape[:-1] == (config.classes,)}
    likely = {name: x for name, x in fitting.items() if not NEVER_HEADS.search(name)}
    if not likely and not config.is_classifier and config.get("tie_word_embeddings") is not False:
        likely = fitting
    if likely or config.classes is None or len(known) < len(tensors):
        return suggestions(tensors, source, among=likely or tensors)
    matrices = [str(known[name]) for name in matrix_names(tensors)]
    return f"no layer has the config's {config.classes} outputs, among {listed(matrices) or 'none'}"


def refuse_altered_head(family: Family | None, tensors: Tensors, source: str) -> None:
    """Without a hint, since no other tensor is the head either."""
    modules = ("lm_head",) if family is None else family.head
    if family is not None and family.stored(modules, tensors, ".weight") is None:
        embeddings = family.stored(family.embeddings, tensors, ".weight")
        modules += (embeddings.removesuffix(".weight"),) if embeddings else ()
    for module in modules:
        parts = [key for key in tensors if key.startswith(f"{module}.")]
        strange = sorted(set(parts) - {f"{module}.weight", f"{module}.bias"})
        if strange and (family is not None or _ALTERED.search(" ".join(strange))):
            raise InputError(
                f"the head of {source} has parts that are not read ({listed(strange, 3)}): if it "
                "is quantised or has an adapter, use the unquantised, merged model"
            )
