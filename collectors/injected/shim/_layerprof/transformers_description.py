"""Describes a model and the arguments of its generate() as an engine. Calls with other settings are another engine."""

from __future__ import annotations

from typing import Any

from . import native
from .engines import model_name
from .pytorch import dtype_name

# Each key is a field of GenerationConfig that turns assisted decoding on without a draft model.
ASSISTANTS = {
    "prompt_lookup_num_tokens": "prompt lookup",
    "assistant_early_exit": "early exit",
    "use_mtp": "multi-token prediction",
}


class GenerateEngine:
    def __init__(self, version: str, name: str, settings: dict[str, str], distinction: str) -> None:
        self.version, self.name, self.settings, self.distinction = version, name, settings, distinction
        self.id = self._declare([])
        self.has_attention = False

    def _declare(self, attention: list[tuple[str | int, ...]]) -> int:
        return native.engine("transformers", self.version, self.name, self.settings, attention, self.distinction)

    def describe_attention(self, model: Any, cache: Any) -> None:
        """Takes the sizes from a cache that has been filled, because each model's config names them differently."""
        if self.has_attention:
            return
        self.has_attention = True
        heads = getattr(model.config.get_text_config(decoder=True), "num_attention_heads", None)
        cache = getattr(cache, "self_attention_cache", cache)
        # A quantised cache keeps only its latest tokens in `keys`.
        if not isinstance(heads, int) or "Quantized" in type(cache).__name__:
            return
        attention: list[tuple[str | int, ...]] = []
        for layer in getattr(cache, "layers", ()):
            keys, values = getattr(layer, "keys", None), getattr(layer, "values", None)
            if keys is not None and values is not None and keys.ndim == values.ndim == 4:
                sizes = heads, keys.shape[1], keys.shape[3], values.shape[3], _window_of(layer)
                attention.append(("", *sizes, dtype_name(keys.dtype)))
        self._declare(attention)


_engines: dict[tuple[str, str], GenerateEngine] = {}


def forget_engines() -> None:
    """Makes a later recording declare its engines again."""
    _engines.clear()


def engine_of(version: str, model: Any, generation_config: Any, keywords: dict[str, Any]) -> GenerateEngine:
    """`keywords` are the arguments of generate(). A new engine is recorded."""
    config = model.config
    name = model_name(getattr(config, "name_or_path", "") or "") or type(model).__name__
    settings = _settings(model, generation_config, keywords)
    # The sizes tell apart models that were made from a config, and so have no name of their own.
    sizes = [getattr(config, field, None) for field in ("hidden_size", "num_hidden_layers", "vocab_size")]
    key = name, repr((settings, sizes))
    if key not in _engines:
        _engines[key] = GenerateEngine(version, name, settings, key[1])
    return _engines[key]


def cache_in(arguments: dict[str, Any]) -> Any:
    """Returns the KV cache among the arguments of generate() or of a forward call, or None."""
    return next((arguments[name] for name in ("cache", "past_key_values") if arguments.get(name) is not None), None)


def _settings(model: Any, generation_config: Any, keywords: dict[str, Any]) -> dict[str, str]:
    """No other setting is recorded, because others may hold a path or a token id."""
    quantization = getattr(model.config, "quantization_config", None)
    fields = quantization if isinstance(quantization, dict) else getattr(quantization, "__dict__", {})
    method = fields.get("quant_method")
    assistants = [title for field, title in ASSISTANTS.items() if getattr(generation_config, field, None)]
    if keywords.get("assistant_model") is not None:
        assistants.append("draft model")
    values = {
        "device": model.device.type,
        "dtype": dtype_name(model.dtype),
        "quantization": getattr(method, "value", method),
        "attn_implementation": getattr(model.config, "_attn_implementation", None),
        "cache_implementation": _cache_implementation(generation_config, cache_in(keywords)),
        "is_encoder_decoder": model.config.is_encoder_decoder or None,
        "use_cache": generation_config.use_cache,
        "num_beams": generation_config.num_beams,
        "assisted": assistants[0] if assistants else None,
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def _cache_implementation(generation_config: Any, own_cache: Any) -> str:
    if own_cache is None:
        return str(generation_config.cache_implementation or "dynamic")
    return type(getattr(own_cache, "self_attention_cache", own_cache)).__name__.removesuffix("Cache").lower()


def _window_of(layer: Any) -> int:
    if not getattr(layer, "is_sliding", False):
        return 0
    return int(getattr(layer, "sliding_window", None) or layer.max_cache_len)
