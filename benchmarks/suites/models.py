"""Unmodified models of Paddle's suites, at small sizes. Each entry gives a model, and its loss on a fixed batch."""

from importlib import import_module

import numpy as np
import paddle
from paddle.nn import functional as F

MODELS = {}
CLASSES = 10


def find(module, name):
    return getattr(import_module(module), name)


def model(suite):
    def register(build):
        MODELS[build.__name__] = suite, build
        return build

    return register


def family(suite, build, **members):
    for name, arguments in members.items():
        MODELS[name] = suite, lambda arguments=arguments: build(*arguments)


def classifier(module, name, size, options=None):
    net = find(f"paddleclas.ppcls.arch.backbone.{module}", name)(class_num=CLASSES, **(options or {}))
    images = paddle.randn([8 if size < 200 else 2, 3, size, size])
    labels = paddle.randint(0, CLASSES, [len(images)])
    return net, lambda: F.cross_entropy(net(images), labels)


family(
    "paddleclas",
    classifier,
    resnet18=("legendary_models.resnet", "ResNet18", 64),
    resnet50=("legendary_models.resnet", "ResNet50_vd", 64),
    mobilenet_v1=("legendary_models.mobilenet_v1", "MobileNetV1_x0_5", 64),
    mobilenet_v3=("legendary_models.mobilenet_v3", "MobileNetV3_small_x1_0", 64),
    pplcnet=("legendary_models.pp_lcnet", "PPLCNet_x1_0", 64),
    shufflenet=("model_zoo.shufflenet_v2", "ShuffleNetV2_x0_5", 64),
    squeezenet=("model_zoo.squeezenet", "SqueezeNet1_1", 64),
    vit=("model_zoo.vision_transformer", "VisionTransformer", 32, {
        "img_size": 32, "patch_size": 4, "embed_dim": 96, "depth": 4, "num_heads": 3, "drop_path_rate": 0.1
    }),
    swin=("legendary_models.swin_transformer", "SwinTransformer", 56, {
        "img_size": 56, "embed_dim": 48, "depths": [2, 2], "num_heads": [3, 6]
    }),
)  # fmt: skip


def segmenter(name, options=dict):
    net = find("paddleseg.models", name)(num_classes=CLASSES, **options())
    images = paddle.randn([4, 3, 64, 64])
    labels = paddle.randint(0, CLASSES, [4, 64, 64])
    return net, lambda: sum(F.cross_entropy(each.transpose([0, 2, 3, 1]), labels) for each in net(images))


family(
    "paddleseg",
    segmenter,
    unet=("UNet",),
    bisenet=("BiSeNetV2",),
    fast_scnn=("FastSCNN",),
    pp_liteseg=("PPLiteSeg", lambda: {"backbone": find("paddleseg.models.backbones", "STDC1")()}),
)


def ocr(task, module, name, shape):
    """The outermost layer takes and gives NumPy arrays, for inference, so its two halves are trained."""
    source = import_module(f"paddlex.inference.models.{task}.modeling.{module}")
    whole = getattr(source, name)(getattr(source, f"{name}Config")())
    net = paddle.nn.Sequential(whole.model, whole.head)
    images = paddle.randn(shape)
    return net, lambda: (net(images) - 0.2).square().mean()


family(
    "paddlex",
    ocr,
    ocr_detector=("text_detection", "pp_ocrv5_mobile_det", "PPOCRV5MobileDet", [2, 3, 96, 96]),
    ocr_recogniser=("text_recognition", "pp_ocrv5_mobile_rec", "PPOCRV5MobileRec", [2, 3, 48, 96]),
)


def detection(module, name, *args, **options):
    return find(f"ppdet.modeling.{module}", name)(*args, **options)


def boxes(*shape):
    """Centres and sizes, as shares of the image."""
    return paddle.concat([0.3 + 0.4 * paddle.rand([*shape, 2]), 0.2 + 0.3 * paddle.rand([*shape, 2])], -1)


@model("paddledet")
def yolov3():
    backbone = detection("backbones", "MobileNet", scale=0.5, feature_maps=[4, 6, 13])
    neck = detection("necks", "YOLOv3FPN", [each.channels for each in backbone.out_shape])
    loss = detection("losses", "YOLOv3Loss", CLASSES)
    head = detection("heads", "YOLOv3Head", num_classes=CLASSES, loss=loss)
    net = detection("architectures", "YOLOv3", backbone, neck, head, None)
    batch = {"image": paddle.randn([2, 3, 96, 96]), "gt_bbox": boxes(2, 4)}
    for level, cells in enumerate((3, 6, 12)):
        target = paddle.rand([2, 3, 6 + CLASSES, cells, cells])
        target[:, :, 5:] = (target[:, :, 5:] > 0.9).astype("float32")
        batch[f"target{level}"] = target
    return net, lambda: net(batch)["loss"]


@model("paddledet")
def ppyoloe():
    scale = {"width_mult": 0.25, "depth_mult": 0.33}
    backbone = detection("backbones", "CSPResNet", **scale)
    neck = detection("necks", "CustomCSPPAN", [64, 128, 256], [768, 384, 192], act="swish", spp=True, **scale)
    assigners = {
        "static_assigner": detection("assigners", "ATSSAssigner", num_classes=CLASSES),
        "assigner": detection("assigners", "TaskAlignedAssigner"),
    }
    head = detection("heads", "PPYOLOEHead", [192, 96, 48], CLASSES, nms=None, **assigners)
    net = detection("architectures", "PPYOLOE", backbone, neck, head, None)
    centres, sizes = boxes(2, 4).split(2, -1)
    batch = {
        "image": paddle.randn([2, 3, 128, 128]),
        "gt_bbox": 128 * paddle.concat([centres - sizes / 2, centres + sizes / 2], -1),
        "gt_class": paddle.randint(0, CLASSES, [2, 4, 1]),
        "pad_gt_mask": paddle.ones([2, 4, 1]),
        "epoch_id": 0,
    }
    return net, lambda: net(batch)["loss"]


@model("paddledet")
def detr():
    backbone = detection("backbones", "ResNet", 18, return_idx=[3])
    sizes = {"hidden_dim": 64, "nhead": 4, "num_encoder_layers": 2, "num_decoder_layers": 2, "dim_feedforward": 128}
    transformer = detection("transformers", "DETRTransformer", 20, backbone_num_channels=512, **sizes)
    weights = {"class": 1, "bbox": 5, "giou": 2, "no_object": 0.1}  # it overwrites its default
    loss = detection("losses", "DETRLoss", CLASSES, detection("transformers", "HungarianMatcher"), weights)
    head = detection("heads", "DETRHead", CLASSES, 64, 4, loss=loss)
    net = detection("architectures", "DETR", backbone, transformer, head, None)
    batch = {
        "image": paddle.randn([2, 3, 128, 128]),
        "pad_mask": paddle.ones([2, 128, 128]),
        "gt_bbox": [boxes(3), boxes(2)],
        "gt_class": [paddle.randint(0, CLASSES, [count, 1]).astype("int32") for count in (3, 2)],
    }
    return net, lambda: net(batch)["loss"]


def language_model(module, name, config, options, suite="paddlenlp"):
    prefix = f"{suite}.transformers.{module}"
    net = find(f"{prefix}.modeling", name)(find(f"{prefix}.configuration", config)(vocab_size=512, **options))
    tokens = paddle.randint(3, 512, [8, 32])
    labels = paddle.randint(0, 2, [8]) if "Classification" in name else paddle.randint(3, 512, [8, 32])
    return net, lambda: net(input_ids=tokens, labels=labels)[0]


SIZES = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
DECODER = SIZES | {"num_key_value_heads": 4, "max_position_embeddings": 64, "use_cache": False}
family(
    "paddlenlp",
    language_model,
    bert=("bert", "BertForSequenceClassification", "BertConfig", SIZES),
    ernie=("ernie", "ErnieForSequenceClassification", "ErnieConfig", SIZES),
    gpt=("gpt", "GPTForCausalLM", "GPTConfig", SIZES),
    llama=("llama", "LlamaForCausalLM", "LlamaConfig", DECODER),
    t5=("t5", "T5ForConditionalGeneration", "T5Config", {
        "d_model": 128, "d_kv": 32, "d_ff": 256, "num_layers": 2, "num_heads": 4, "bos_token_id": 0
    }),
)  # fmt: skip


@model("paddleformers")
def qwen2_moe():
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    options = DECODER | experts | {"shared_expert_intermediate_size": 128}
    return language_model("qwen2_moe", "Qwen2MoeForCausalLM", "Qwen2MoeConfig", options, "paddleformers")


def gan(module, name, arguments, shape):
    """A generator's step, through a discriminator."""
    generator = find(f"ppgan.models.generators.{module}", name)(*arguments)
    critic = find("ppgan.models.discriminators.nlayers", "NLayerDiscriminator")(3, 16)
    net = paddle.nn.Sequential(generator, critic)
    x = paddle.randn(shape)
    return net, lambda: (net(x) - 1).square().mean()


family(
    "ppgan",
    gan,
    dcgan=("dcgenerator", "DCGenerator", (32, 3, 3, 16), [8, 32, 1, 1]),
    cyclegan=("resnet", "ResnetGenerator", (3, 3, 16), [2, 3, 64, 64]),
    pix2pix=("unet", "UnetGenerator", (3, 3, 5, 16), [2, 3, 64, 64]),
)


@model("paddlesci")
def pinn():
    """Laplace's equation, whose residual needs second derivatives."""
    net = find("ppsci.arch.mlp", "MLP")(("x", "y"), ("u",), 4, 64)
    points = {name: paddle.to_tensor(np.random.rand(2048, 1), "float32", stop_gradient=False) for name in "xy"}

    def loss():
        u = net(points)["u"]
        slopes = paddle.grad(u, list(points.values()), create_graph=True)
        pairs = zip(slopes, points.values(), strict=True)
        return sum(paddle.grad(slope, x, create_graph=True)[0] for slope, x in pairs).square().mean()

    return net, loss
