"""Puts our operations into a Llama of `transformers`, for training."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import LlamaConfig
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.models.llama import modeling_llama as llama

from .tile_layers import attention, linear_cross_entropy, rms_norm, rotary, silu_mul

IGNORED = -100

# Llama 3.2 1B's shape, and one that the CPU device trains in seconds.
SIZES: dict[str, dict[str, int]] = {
    "1b": {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8},
    "tiny": {"vocab_size": 200, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2},
}


def random_model(size: str, device: torch.device, dtype: torch.dtype) -> llama.LlamaForCausalLM:
    """An unpatched model, with the same weights at every call."""
    torch.manual_seed(0)
    with device:
        return llama.LlamaForCausalLM(LlamaConfig(**SIZES[size], tie_word_embeddings=True, use_cache=False)).to(dtype)


def counting_tokens(step: int, sequences: int, tokens: int) -> Tensor:
    """A batch that a model can learn from: each sequence counts through 100 ids, from some start."""
    starts = torch.randint(100, (sequences, 1), generator=torch.Generator().manual_seed(step))
    return (starts + torch.arange(tokens)) % 100


def patch(model: torch.nn.Module, own_attention: bool = True) -> None:
    """Makes `model` use our operations. Its parameters stay as they are, and must all have one type.

    Without `own_attention`, the attention itself is still PyTorch's.
    """
    replacements = {
        llama.LlamaRMSNorm: Norm,
        llama.LlamaMLP: FeedForward,
        llama.LlamaAttention: Attention if own_attention else TorchAttention,
        llama.LlamaForCausalLM: CausalLM,
    }
    for module in model.modules():
        if type(module) in replacements:
            module.__class__ = replacements[type(module)]


class Norm(llama.LlamaRMSNorm):
    def forward(self, hidden_states: Tensor) -> Tensor:
        normalized: Tensor = rms_norm(hidden_states, self.weight, self.variance_epsilon)
        return normalized


class FeedForward(llama.LlamaMLP):
    def forward(self, x: Tensor) -> Any:
        if self.config.hidden_act != "silu":
            return super().forward(x)
        # The backward pass runs `silu_mul` again. Keeping its result would take a fifth of a layer's activations.
        return checkpoint(self.project_down, self.gate_proj(x), self.up_proj(x), use_reentrant=False)

    def project_down(self, gate: Tensor, up: Tensor) -> Any:
        return self.down_proj(silu_mul(gate, up))


class Attention(llama.LlamaAttention):
    def forward(self, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], **options: Any) -> Any:
        # With the implementation `sdpa`, there is no mask where plain causal attention is meant.
        has_extras = options.get("attention_mask") is not None or options.get("past_key_values") is not None
        if has_extras or self.attention_dropout or self.config._attn_implementation != "sdpa":
            return super().forward(hidden_states, position_embeddings, **options)

        batch, tokens, _ = hidden_states.shape
        projections = (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (project(hidden_states).view(batch, tokens, -1, self.head_dim).transpose(1, 2) for project in projections)
        # `transformers` repeats each angle for the second half of a head.
        cos, sin = (table[..., : self.head_dim // 2].expand(batch, -1, -1) for table in position_embeddings)
        out = self.attend(rotary(q, cos, sin), rotary(k, cos, sin), v)
        return self.o_proj(out.transpose(1, 2).reshape(batch, tokens, -1)), None

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Any:
        return attention(q, k, v, self.scaling, True)


class TorchAttention(Attention):
    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Any:
        return F.scaled_dot_product_attention(q, k, v, scale=self.scaling, is_causal=True, enable_gqa=True)


class CausalLM(llama.LlamaForCausalLM):
    def forward(self, input_ids: Tensor | None = None, *, labels: Tensor | None = None, **options: Any) -> Any:
        """While it trains on `labels`, it gives the loss and no logits."""
        if labels is None or not self.training:
            return super().forward(input_ids, labels=labels, **options)
        count = options.pop("num_items_in_batch", None)
        hidden = self.model(input_ids, **options).last_hidden_state
        targets = F.pad(labels[..., 1:], (0, 1), value=IGNORED)
        total = linear_cross_entropy(hidden, self.lm_head.weight, targets)
        return CausalLMOutputWithPast(loss=total / ((targets != IGNORED).sum() if count is None else count))
