"""Runs text through a transformers model, and keeps what its head is given."""

import copy
import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, Indices, row_slices, widen
from certify.machine.budget import Budget
from certify.model.head import Head
from certify.model.language import Place, Pretrained
from certify.model.origin import TYPE_NAMES
from certify.sources.examples import NO_LABEL, Batch, Examples
from certify.sources.guards import first_line
from certify.sources.text import Warn
from certify.sources.texts import Document, Text, read_documents

# The most tokens that are run at once, and the lines of a plain file that are tokenized at once.
LONGEST_WINDOW, LINES_AT_ONCE = 4096, 2000
CONTEXT_TOKENS = 8
_INSTALL = "pip install 'argmax-certify[text]'"


class TextRun(Examples):
    """A language model has a row for each token, and a classifier one for each document."""

    from_the_model = True

    def __init__(
        self, head: Head, text: Text, precision: str | None, device: str, budget: Budget, warn: Warn
    ) -> None:
        self.head, self.pretrained = head, _runnable(head)
        self.precision, self.device, self.warn = precision, device, warn
        self.classifies = self.pretrained.architecture.endswith("ForSequenceClassification")
        documents = read_documents(text, 1 if self.classifies else LINES_AT_ONCE, warn)
        with _transformers(f"load the tokenizer of {head.origin.name}") as transformers:
            self.tokenizer = _loaded(transformers.AutoTokenizer, self.pretrained.tokenizer)
        # Each document's tokens, and the line of each.
        self.tokens: list[Indices] = []
        self.lines: list[Indices] = []
        for document in documents:
            if not budget.spent:
                self._tokenize(document, text.path or "the text")
        self.noun = "text" if self.classifies else "token"
        if self.classifies:
            self.take_labels([document.label for document in documents], head, warn)
        else:
            self.why_unlabelled = None
        self.starts = np.cumsum([0, *(1 if self.classifies else len(x) for x in self.tokens)])
        self.count = int(self.starts[-1])

    def _tokenize(self, document: Document, name: str) -> None:
        content, tokenizer = document.content, self.tokenizer
        with _transformers(f"tokenize {name}, line {document.line}"):
            if isinstance(content, str):
                found = tokenizer(content, return_offsets_mapping=document.plain)
            else:
                require(tokenizer.chat_template, f"{name} has chats, and the tokenizer no template")
                prompted = content[-1]["role"] != "assistant" and not self.classifies
                found = tokenizer.apply_chat_template(
                    content, document.tools, add_generation_prompt=prompted, return_dict=True
                )
        tokens = np.array(found["input_ids"], np.int64)
        lines = np.full(len(tokens), document.line)
        if spans := found.get("offset_mapping"):
            newlines = [i for i, character in enumerate(content) if character == "\n"]
            lines += np.searchsorted(newlines, [start for start, _ in spans])
        self.tokens.append(tokens)
        self.lines.append(lines)

    def place(self, row: int) -> tuple[int, str]:
        document = int(self.starts.searchsorted(row, side="right")) - 1
        last = CONTEXT_TOKENS - 1 if self.classifies else row - self.starts[document]
        tokens = self.tokens[document][max(0, last + 1 - CONTEXT_TOKENS) : last + 1]
        line = self.lines[document][0 if self.classifies else last]
        return int(line), self.tokenizer.decode(tokens.tolist(), clean_up_tokenization_spaces=False)

    def batches(self) -> Iterator[Batch]:
        model, skipped, tested = self._model(), 0, False
        known = model.get_input_embeddings().weight.shape[0]
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        longest = min(LONGEST_WINDOW, positions or LONGEST_WINDOW, self.tokenizer.model_max_length)
        for document, tokens in enumerate(self.tokens):
            following = np.append(tokens[1:], NO_LABEL)
            following[following >= self.head.shape[0]] = NO_LABEL
            for part in row_slices(len(tokens), 1, longest)[: 1 if self.classifies else None]:
                if tokens[part].max() >= known:
                    skipped += 1
                    continue
                features, logits = self._run(model, tokens[part])
                tested = tested or _require_same_head(self.head, features[-1], logits, model.dtype)
                if self.classifies:
                    label = NO_LABEL if self.labels is None else self.labels[document]
                    yield Batch(document, features[-1:], np.array([label]))
                else:
                    yield Batch(self.starts[document] + part.start, features, following[part])
        if skipped:
            self.warn(f"{skipped:,} passages are left out: the model has no rows for their tokens")

    def _run(self, model: Any, tokens: Indices) -> tuple[Floats, Floats]:
        """The head's features, and the model's own logits at the last place."""
        import torch

        given = []

        def keep(_: Any, arguments: tuple[Any, ...]) -> Any:
            given.append(arguments[0])
            # The other places' logits would only fill the memory.
            return None if self.classifies else arguments[0][..., -1:, :]

        module = (self.head.origin.weight or "").removesuffix(".weight")
        with _transformers(f"run {self.head.origin.name}"), _for_inference(model):
            layer = (
                model.get_submodule(module) if self.classifies else model.get_output_embeddings()
            )
            with layer.register_forward_pre_hook(keep):
                logits = model(input_ids=torch.from_numpy(tokens)[None].to(model.device)).logits
            features = given[-1].reshape(-1, self.head.shape[1])
            return features.float().cpu().numpy(), logits.reshape(-1).float().cpu().numpy()

    def _model(self) -> Any:
        import torch

        pretrained, dtype = self.pretrained, getattr(torch, TYPE_NAMES[self.precision or "fp32"])
        if not isinstance(pretrained.model, Place):
            return _cast(pretrained.model, dtype) if self.precision else pretrained.model
        with _transformers(f"load {self.head.origin.name}") as transformers:
            auto, options = transformers.AutoModelForCausalLM, {"dtype": dtype}
            if self.classifies:
                auto = transformers.AutoModelForSequenceClassification
                options |= {"num_labels": self.head.shape[0], "ignore_mismatched_sizes": True}
            model = _loaded(auto, pretrained.model, **options)
            if adapter := pretrained.adapter:
                rows = model.get_input_embeddings().weight.shape[0]
                if not self.classifies and rows != self.head.shape[0]:
                    model.resize_token_embeddings(self.head.shape[0], mean_resizing=False)
                place = {"revision": adapter.revision, "subfolder": adapter.subfolder or None}
                adapted = _library("peft").PeftModel.from_pretrained(model, adapter.name, **place)
                model = adapted.merge_and_unload()
            return model.to("cuda") if self.device == "cuda" else model


def _runnable(head: Head) -> Pretrained:
    pretrained, name = head.origin.pretrained, head.origin.name
    if pretrained is None or pretrained.model is None:
        raise InputError(f"--text needs a model that transformers can run, and {name} is none")
    require(pretrained.tokenizer is not None, "text for a live model needs its tokenizer=")
    is_masked = pretrained.architecture.endswith(("ForMaskedLM", "ForPreTraining"))
    require(
        pretrained.architecture.endswith("ForSequenceClassification")
        or (head.origin.tokens.groups and not is_masked),
        f"--text is for causal language models and text classifiers, not {pretrained.architecture}",
    )
    return pretrained


def _loaded(auto: Any, place: Any, **options: Any) -> Any:
    """Code that comes with a model is never run."""
    if not isinstance(place, Place):
        return place
    where = {"revision": place.revision or "main", "subfolder": place.subfolder}
    return auto.from_pretrained(place.name, trust_remote_code=False, **where, **options)


def _cast(model: Any, dtype: Any) -> Any:
    """A copy, as it would be loaded in that type: buffers such as rotary angles keep theirs."""
    if model.dtype == dtype:
        return model
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype) if parameter.is_floating_point() else parameter
    return model


def _require_same_head(head: Head, features: Floats, logits: Floats, dtype: Any) -> bool:
    """An observation of another model would be worthless beside the proof. False if unclear."""
    import torch

    if not np.isfinite(features).all():
        return False
    z, parts = widen(features), row_slices(*head.shape)
    ours = np.concatenate([head.weights[part] @ z for part in parts]) + head.bias
    sizes = np.concatenate([abs(head.weights[part]) @ abs(z) for part in parts]) + abs(head.bias)
    ours *= head.scale
    ours = ours if head.soft_cap is None else head.soft_cap * np.tanh(ours / head.soft_cap)
    stored = torch.finfo(getattr(torch, head.origin.dtype or "", torch.float32)).eps
    # An adapter is merged in the stored type when it is read, and in `dtype` when it is run.
    is_merged = head.origin.pretrained is not None and head.origin.pretrained.adapter is not None
    step = max(torch.finfo(dtype).eps, stored * is_merged, 1e-4)
    require(
        logits.shape == ours.shape
        and not (abs(logits - ours) > 4 * step * (head.scale * sizes + 1e-3)).any(),
        f"the logits of {head.origin.name} in transformers are not those of the head that was read",
    )
    return True


@contextmanager
def _for_inference(model: Any) -> Iterator[None]:
    import torch

    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def _transformers(task: str) -> Iterator[Any]:
    """The library, without its logs and bars, and with one line for whatever it raises."""
    library = _library("transformers")
    logs = library.logging
    verbosity, has_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield library
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"transformers cannot {task} ({first_line(error)})") from error
    finally:
        logs.set_verbosity(verbosity)
        if has_bars:
            logs.enable_progress_bar()


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"--text needs {name}: {_INSTALL}") from error
