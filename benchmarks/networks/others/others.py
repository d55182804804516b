"""Other architectures, at odd sizes, for `race.py --networks`. They show whether a gain is general."""

from networks import IMAGES, conv_norm, heads, joined, linear


def classified(F, p, x, width, label):
    return F.cross_entropy(linear(F, p, x.mean((2, 3)), width, 1000), label)


def unet(F, p, x):
    def twice(x, inputs, outputs):
        return F.relu(conv_norm(F, p, F.relu(conv_norm(F, p, x, inputs, outputs, 3)), outputs, outputs, 3))

    first = twice(x, 3, 24)
    second = twice(F.max_pool(first), 24, 48)
    x = twice(F.max_pool(second), 48, 96)
    x = twice(F.concat([F.doubled(x), second], 1), 144, 48)
    x = twice(F.concat([F.doubled(x), first], 1), 72, 24)
    x = F.conv(x, p(5, 24, 1, 1), 1, 0, 1)
    return (x * x).mean()


def convnext(F, p, x, label):
    inputs = 3
    for width, step in (96, 4), (192, 2), (384, 2):
        x, inputs = F.conv(x, p(width, inputs, step, step), step, 0, 1), width
        for _ in range(2):
            y = F.transpose(F.conv(x, p(width, 1, 7, 7), 1, 3, width), [0, 2, 3, 1])
            y = F.gelu(linear(F, p, F.layer_norm(y, p(width, fill=1), p(width)), width, 4 * width))
            x = x + F.transpose(linear(F, p, y, 4 * width, width), [0, 3, 1, 2])
    return classified(F, p, x, 384, label)


def densenet(F, p, x, label):
    def norm_conv(x, inputs, outputs, size, stride=1):
        x = F.relu(F.batch_norm(x, p(inputs, fill=1), p(inputs)))
        return F.conv(x, p(outputs, inputs, size, size), stride, size // 2, 1)

    x, width = F.max_pool(F.relu(conv_norm(F, p, x, 3, 64, 7, 2))), 64
    for _ in range(2):
        for _ in range(5):
            x, width = F.concat([x, norm_conv(norm_conv(x, width, 128, 1), 128, 32, 3)], 1), width + 32
        x, width = norm_conv(x, width, width // 2, 1, 2), width // 2
    return classified(F, p, x, width, label)


def resnext(F, p, x, label):
    x, inputs = F.max_pool(F.relu(conv_norm(F, p, x, 3, 64, 7, 2))), 64
    for width, stride in (128, 1), (256, 2), (512, 2):
        y = F.relu(conv_norm(F, p, x, inputs, width, 1))
        y = F.relu(conv_norm(F, p, y, width, width, 3, stride, 32))
        y = conv_norm(F, p, y, width, 2 * width, 1)
        x, inputs = F.relu(y + conv_norm(F, p, x, inputs, 2 * width, 1, stride)), 2 * width
    return classified(F, p, x, inputs, label)


def vit(F, p, x, label):
    x = F.conv(x, p(384, 3, 16, 16), 16, 0, 1)
    x = F.transpose(x.reshape([F.size(x, 0), 384, -1]), [0, 2, 1])
    for _ in range(3):
        h = F.layer_norm(x, p(384, fill=1), p(384))
        q, k, v = [heads(F, linear(F, p, h, 384, 384), 6, 64) for _ in range(3)]
        x = x + linear(F, p, joined(F, F.attention(q, k, v, False), 384), 384, 384)
        h = F.layer_norm(x, p(384, fill=1), p(384))
        x = x + linear(F, p, F.gelu(linear(F, p, h, 384, 1536)), 1536, 384)
    return F.cross_entropy(linear(F, p, x.mean(1), 384, 1000), label)


NETWORKS = {
    "unet": (unet, IMAGES[:1], {"b": 3, "h": 116, "w": 140}),
    "convnext": (convnext, IMAGES, {"b": 3, "h": 212, "w": 180}),
    "densenet": (densenet, IMAGES, {"b": 3, "h": 203, "w": 181}),
    "resnext": (resnext, IMAGES, {"b": 3, "h": 203, "w": 181}),
    "vit": (vit, IMAGES, {"b": 5, "h": 208, "w": 240}),
}
