"""What llama.cpp computes around the head of each architecture, as its src/models shows."""

from dataclasses import dataclass
from typing import Literal

from certify.kernel.domains import LayerNormRange, RMSNormRange


@dataclass(frozen=True)
class Architecture:
    # With the gain as stored: conversion has already added the 1 to those of Gemma and Qwen 3.5.
    norm: type[RMSNormRange] | type[LayerNormRange] = RMSNormRange
    # Whether the embeddings are the head of a file that has no other.
    may_be_tied: bool = True
    # What is done with the key logit_scale. None where the logits are not scaled.
    scale: Literal["multiply", "divide"] | None = None
    # Whether the key final_logit_softcapping applies, and the cap without that key.
    capped: bool = False
    default_cap: float | None = None


_GROUPS = {
    Architecture(): """
        afmoe arcee arctic chatglm deci deepseek deepseek2 ernie4_5 ernie4_5-moe exaone exaone4
        exaone-moe falcon-h1 gemma glm4 glm4moe hunyuan-dense hunyuan-moe jamba llama llama4 mamba
        mamba2 mistral3 nemotron_h openelm phi3 plamo2 plamo3 qwen2 qwen2vl qwen3 qwen35 qwen35moe
        qwen3moe qwen3next qwen3vl qwen3vlmoe refact seed_oss smallthinker smollm3""",
    Architecture(may_be_tied=False): """
        apertus baichuan bailingmoe bailingmoe2 dots1 gpt-oss internlm2 kimi-linear minimax-m2
        olmo2 olmoe plamo qwen qwen2moe xverse""",
    Architecture(LayerNormRange): "bloom falcon gpt2 mpt olmo starcoder starcoder2",
    Architecture(LayerNormRange, may_be_tied=False): """
        codeshell dbrx gptneox jais nemotron orion phi2 rwkv6 rwkv7 stablelm""",
    Architecture(LayerNormRange, scale="multiply"): "cohere2 command-r",
    Architecture(scale="divide"): "granite granitehybrid granitemoe minicpm",
    Architecture(scale="multiply", capped=True): "grok",
    Architecture(capped=True): "gemma3",
    Architecture(capped=True, default_cap=30): "gemma2 gemma3n gemma4",
}
ARCHITECTURES = {name: group for group, names in _GROUPS.items() for name in names.split()}
