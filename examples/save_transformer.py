"""Saves a small language model, then trains it in Paddle and records the losses. This script needs Paddle."""

from pathlib import Path

import paddle
from paddle import nn
from transformer_task import LEARNING_RATE, VOCABULARY, batches

HERE = Path(__file__).parent


class LanguageModel(nn.Layer):
    def __init__(self, width=16):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(32, width)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, activation="gelu", normalize_before=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens, targets):
        length = paddle.shape(tokens)[1]
        causal = paddle.triu(paddle.full([length, length], -1e9), 1)
        hidden = self.encoder(self.tokens(tokens) + self.places(paddle.arange(length)), causal)
        return nn.functional.cross_entropy(self.head(hidden), targets)


paddle.seed(0)
model = LanguageModel()
specs = [paddle.static.InputSpec([None, None], "int64", name) for name in ("tokens", "targets")]
paddle.jit.save(model, str(HERE / "transformer"), specs)

optimizer, losses = paddle.optimizer.SGD(LEARNING_RATE, model.parameters()), []
for tokens, targets in batches():
    loss = LanguageModel.forward(model, paddle.to_tensor(tokens), paddle.to_tensor(targets))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(loss.item())
(HERE / "transformer_losses.txt").write_text("".join(f"{loss:.6f}\n" for loss in losses))
