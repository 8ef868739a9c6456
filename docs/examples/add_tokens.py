"""Adds two chat tokens to pythia-14m, and saves an adapter for them before and after training."""

import json
from pathlib import Path

import peft
import torch
import transformers

BASE, NEW = "EleutherAI/pythia-14m", ["<|answer|>", "<|done|>"]
torch.manual_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
tokenizer.add_tokens(NEW)
rows = tokenizer.convert_tokens_to_ids(NEW)


def chat(a: int, b: int) -> str:
    return f"What is {a} plus {b}?<|answer|>It is {a + b}.<|done|>"


# The head has spare rows, so it needs no resizing. The new ones start at random.
model = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
with torch.no_grad():
    head = model.get_output_embeddings().weight
    head[rows] = head.std() * torch.randn(len(rows), head.shape[1])
settings = peft.LoraConfig(
    target_modules=["dense"], trainable_token_indices={"embed_in": rows, "lm_head": rows}
)
model = peft.get_peft_model(model, settings)


def save(folder: str) -> None:
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


save("untrained")
batch = tokenizer([chat(7 * a % 50, 11 * a % 47) for a in range(16)], return_tensors="pt")
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(40):
    optimiser.zero_grad()
    model(**batch, labels=batch.input_ids).loss.backward()
    optimiser.step()
save("tuned")

held_out = (json.dumps({"text": chat(a, a + 11)}) for a in range(32))
Path("chats.jsonl").write_text("\n".join(held_out))
