"""An ordinary Paddle training script, in which two calls are ours. The model learns to reverse sequences."""

import paddle
from paddle import nn

import xdsl_paddle as pdx

TOKENS, WIDTH, LONGEST = 16, 64, 32


class Reverser(nn.Layer):
    def __init__(self):
        super().__init__()
        self.token, self.from_start = nn.Embedding(TOKENS, WIDTH), nn.Embedding(LONGEST, WIDTH)
        self.from_end, self.head = nn.Embedding(LONGEST, WIDTH), nn.Linear(WIDTH, TOKENS)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.1, "gelu"), 2)

    def forward(self, tokens):
        places = paddle.arange(tokens.shape[1])
        return self.head(self.encoder(self.token(tokens) + self.from_start(places) + self.from_end(places.flip(0))))


def train_step(model, optimizer, tokens):
    loss = nn.functional.cross_entropy(model(tokens), tokens.flip(1))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


if __name__ == "__main__":
    paddle.seed(0)
    model = Reverser()
    model = pdx.to_static(model)
    optimizer = pdx.to_static(paddle.optimizer.AdamW(3e-3, parameters=model.parameters()))
    for step in range(301):
        loss = train_step(model, optimizer, paddle.randint(0, TOKENS, [32, 4 + step % 5]))
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    model.eval()
    print("[3, 1, 4, 1, 5] reversed:", model(paddle.to_tensor([[3, 1, 4, 1, 5]])).argmax(-1)[0].tolist())
