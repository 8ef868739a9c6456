"""Tiny language models with a tokenizer of whole words, saved as users save theirs."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.sources.tiny_models import VOCABULARY, build

WORDS = ["<unk>", "<s>", "</s>", "all", "added", "user", "assistant"]
WORDS += [f"w{k}" for k in range(len(WORDS), VOCABULARY - 5)]
# The head has rows for these two, and three more of padding.
ADDED = ["<|call|>", "<|done|>"]
CALL, DONE = len(WORDS), len(WORDS) + 1
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"


def tokenizer(added=ADDED):
    words = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    roles = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **roles)
    fast.add_tokens(added)
    fast.chat_template = TEMPLATE
    return fast


def saved(folder, model=None, added=ADDED):
    transformers.logging.disable_progress_bar()
    (model or build("LlamaForCausalLM")).save_pretrained(folder)
    tokenizer(added).save_pretrained(folder)
    return folder


def logits_on(model, text):
    """The token at each place, and the model's own logits there."""
    ids = tokenizer()(text, return_tensors="pt").input_ids
    with torch.no_grad():
        return ids[0].numpy(), model(ids).logits[0].float().numpy()
