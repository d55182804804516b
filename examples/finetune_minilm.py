"""Fine-tune a sentence encoder from its ONNX file, so that it pairs each question with its answer, and serve it.

It needs `pip install huggingface_hub "tokenizers>=1" onnx onnxruntime`.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import xdsl_paddle as pdx
from xdsl_paddle import ops

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTIONS = ["Who reviews invoices?", "Who fixes the printer?", "Who books travel?", "Who orders coffee?"]
ANSWERS = ["Ask Mara.", "Ask Tomas.", "Ask Ines.", "Ask Kofi."]

encoder = pdx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.padding = Padding()
tokens = tokenizer.compile().encode_batch(QUESTIONS + ANSWERS)
ids = np.array([each.ids for each in tokens])
mask = np.array([each.attention_mask for each in tokens])
SPECS = [pdx.InputSpec(["texts", "tokens"], "int64", name) for name in ("ids", "mask")]


def embed(ids, mask):
    total = (encoder(ids, mask, ids * 0) * mask[..., None].astype("float32")).sum(1)
    return total / ops.p_norm(total, keepdim=True)


def loss(ids, mask):
    questions, answers = ops.split_with_num(embed(ids, mask), 2)
    return -ops.diagonal(ops.log_softmax(20 * questions @ answers.T)).mean()


train = pdx.compile(pdx.minimize(pdx.trace(loss, SPECS), pdx.AdamW(5e-5)))
print("loss:", *(f"{train.step(ids, mask):.3f}" for _ in range(10)))

encoder.parameters.update({name: train.parameters[name] for name in encoder.trainable})
pdx.save(pdx.trace(embed, SPECS), "minilm-tuned.onnx")
(vectors,) = onnxruntime.InferenceSession("minilm-tuned.onnx").run(None, {"ids": ids, "mask": mask})
for question, scores in zip(QUESTIONS, vectors[:4] @ vectors[4:].T, strict=True):
    print(question, ANSWERS[scores.argmax()])
