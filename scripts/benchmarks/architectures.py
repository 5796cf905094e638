"""Real architectures with random weights, for the benchmarks and the tests. Nothing is downloaded."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

Workload = tuple[torch.nn.Module, dict[str, Any]]


def classifier(name: str, size: int = 224, channels_last: bool = False) -> Workload:
    import torchvision

    layout = torch.channels_last if channels_last else torch.contiguous_format
    extra = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    model = torchvision.models.get_model(name, **extra).to(memory_format=layout)
    return model, {"x": torch.randn(1, 3, size, size).to(memory_format=layout)}


def detector(name: str) -> Workload:
    import torchvision

    # Random weights score low, so the thresholds are dropped to make the heads run.
    options: dict[str, Any] = {} if "ssd" in name else {"min_size": 160, "max_size": 160}
    if "rcnn" in name:
        options |= {"box_score_thresh": 0.0, "box_detections_per_img": 4, "rpn_post_nms_top_n_test": 32}
    else:
        options |= {"score_thresh": 0.0, "topk_candidates": 20, "num_classes": 4}
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    return model, {"images": [torch.rand(3, 160, 160)]}


def transformer(model_class: str, inputs: Mapping[str, tuple[int, ...]], **settings: Any) -> Workload:
    import transformers

    cls = getattr(transformers, model_class)
    tensors = {key: torch.randint(1000, shape) if "ids" in key else torch.randn(shape) for key, shape in inputs.items()}
    return cls(cls.config_class(**settings)), tensors


TEXT = {"input_ids": (1, 128)}
TINY = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 128}
LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet18": partial(classifier, "resnet18", channels_last=True),
    "resnet50": partial(classifier, "resnet50", channels_last=True),
    "mobilenet_v2": partial(classifier, "mobilenet_v2"),
    "efficientnet_b0": partial(classifier, "efficientnet_b0"),
    "convnext_tiny": partial(classifier, "convnext_tiny"),
    "swin_v2_t": partial(classifier, "swin_v2_t"),
    "maskrcnn": partial(detector, "maskrcnn_resnet50_fpn"),
    "ssdlite": partial(detector, "ssdlite320_mobilenet_v3_large"),
    "bert": partial(transformer, "BertModel", TEXT),
    "tiny-bert": partial(transformer, "BertModel", {"input_ids": (1, 8)}, **TINY),
    "gpt2": partial(transformer, "GPT2LMHeadModel", TEXT, n_layer=4),
    "t5": partial(transformer, "T5ForConditionalGeneration", TEXT | {"decoder_input_ids": (1, 16)}),
    "vit": partial(transformer, "ViTModel", {"pixel_values": (1, 3, 224, 224)}, num_hidden_layers=4),
    "whisper": partial(transformer, "WhisperModel", {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 8)}),
    "llama": partial(transformer, "LlamaForCausalLM", TEXT, num_hidden_layers=4, **LLAMA),
}


def load(name: str) -> Workload:
    """A name from WORKLOADS, or that of any torchvision classifier or detector."""
    torch.manual_seed(0)
    if name in WORKLOADS:
        model, inputs = WORKLOADS[name]()
    elif any(word in name for word in ("rcnn", "ssd", "fcos", "retinanet")):
        model, inputs = detector(name)
    else:
        model, inputs = classifier(name, size=299 if name == "inception_v3" else 224)
    return model.eval(), inputs
