"""A loaded transformers model: read as its folder is, or run if its input's shape is given."""

from typing import Any

from certify.model.language import Pretrained
from certify.sources.choices import Choices
from certify.sources.formats.pytorch import flatten
from certify.sources.guards import listed
from certify.sources.live.torch_loans import hooked_parts
from certify.sources.live.torch_modules import read_module
from certify.sources.models.checkpoint import describe_classes
from certify.sources.models.config import Config
from certify.sources.models.locating import note_task, read_model
from certify.sources.models.recognising import recognise
from certify.sources.reading import Reading


def read_pretrained(model: Any, choices: Choices, name: str) -> Reading:
    settings = model.config.to_dict() | {"architectures": [name]}
    config, tensors = Config(settings), flatten(model.state_dict())
    if type(model).__module__.startswith("transformers.") and recognise(config, tensors) is None:
        # Whatever code its folder offers, this is the library's own class.
        config = Config(settings | {"auto_map": None})
    is_run = choices.input_shape is not None
    if is_run:
        reading = read_module(model, choices, name)
        note_task(reading, config)
    else:
        reading = read_model(config, tensors, choices, name)
    reading.pretrained = Pretrained(name, model, None)
    generation = getattr(model, "generation_config", None)
    describe_classes(reading, config, None, generation.to_dict() if generation else {})
    head = (reading.weight_name or "").rpartition(".")[0]
    hooked = [path or name for path in hooked_parts(model) if path in ("", head)]
    if hooked and not is_run:
        reading.warnings.append(
            f"the hooks on {listed(hooked)} are not run, and could change the logits"
        )
    return reading
