"""The ResNet and the encoder of DETR, as Hugging Face stores them. They were trained to detect COCO's objects."""

from ...modeling import Detector, Encoded
from ..preprocessing import TORCHVISION
from .classifiers import resnet_in
from .common import Start, Weights, WeightsFile, renamed, under

_ENCODER_RENAMES = (
    (r"self_attn\.q_proj", "query"),
    (r"self_attn\.k_proj", "key"),
    (r"self_attn\.v_proj", "value"),
    (r"self_attn\.out_proj", "out"),
    (r"self_attn_layer_norm", "attention_norm"),
    (r"final_layer_norm", "final_norm"),
)


def _encoder(weights: Weights, prefix: str) -> Weights:
    layers = renamed(under("model.encoder.", weights), _ENCODER_RENAMES)
    layers |= {f"projection.{name}": tensor for name, tensor in under("model.input_projection.", weights).items()}
    return {prefix + name: tensor for name, tensor in layers.items()}


def trunk(file: WeightsFile, model: Detector) -> Start | None:
    resnet = under("model.backbone.conv_encoder.model.", file.weights)
    if not resnet:
        return None
    weights = resnet_in(model, resnet)
    for name, module in model.named_modules():
        if isinstance(module, Encoded):
            weights |= _encoder(file.weights, f"{name}.encoder.")
    return Start("DETR's COCO-trained trunk", weights, TORCHVISION, is_trunk=True)
