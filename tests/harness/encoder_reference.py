"""Writes encoders into a folder, with what sentence-transformers answers for them.

scripts/sentence_transformers.sh runs it, in an environment that has that library.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer, models
from transformers import (
    AutoTokenizer,
    RobertaConfig,
    RobertaForSequenceClassification,
    RobertaModel,
)

LONG = " ".join(f"Chapter {number} tells of yet another harbour." for number in range(120))
TEXTS = [
    "The cat sits on the mat.",
    "Ação, coração e pão: ÉLÈVE naïve, İstanbul, Straße",
    "de\u0301compose\u0301 ﬁnal ①",
    "I 💚 GPUs 👩‍👩‍👧 🇧🇷",
    "東京は日本の首都です。한국어 文本",
    "",
    " \t\n",
    "\u00a0 Spaces around \n",
    "a\0b\u200bc [SEP] </s> [MASK]",
    "x" * 300,
    LONG,
]
# The second is cut too, and is longer than some documents that are.
QUERIES = ["Where does the cat sit? ", LONG + " Which?", ""]
MODES = ["mean", "cls", "max", "lasttoken", "mean_sqrt_len_tokens", "weightedmean"]
PROMPTS = {"query": "Question: ", "document": "Passage: "}


class Graph(torch.nn.Module):
    def __init__(self, model, names, run):
        super().__init__()
        self.model, self.names, self.run = model, names, run

    def forward(self, *tensors):
        return self.run(self.model, dict(zip(self.names, tensors, strict=True)))


def export(model, tokenizer, file, output, length=None):
    """With a `length`, the graph takes exactly that many tokens, as 32-bit integers."""
    options = {"padding": "max_length", "max_length": length} if length else {"padding": True}
    sample = tokenizer(["one two three", "four"], return_tensors="pt", **options)
    names = list(sample)
    axes = {0: "rows"} if length else {0: "rows", 1: "tokens"}
    is_whole = isinstance(model, SentenceTransformer)
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Graph(model, names, lambda it, given: (it(given) if is_whole else it(**given))[output]),
        tuple(sample[name].int() if length else sample[name] for name in names),
        file,
        input_names=names,
        output_names=[output],
        dynamic_axes=dict.fromkeys(names, axes)
        | {output: axes if output == "last_hidden_state" else {0: "rows"}},
        dynamo=False,
    )
    model.eval()


def scores(model):
    return [model.predict([(query, text) for text in TEXTS]).tolist() for query in QUERIES]


def small(kind, folder, **settings):
    """Random weights, behind a real tokenizer that minds case and spaces."""
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base", model_max_length=41)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = RobertaConfig(num_hidden_layers=1, initializer_range=0.3, **sizes, **settings)
    kind(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def small_encoders(folder):
    source = small(RobertaModel, folder / "source")
    plain = models.Transformer(source)
    graph = folder / "source/model.onnx"
    export(plain.auto_model, plain.tokenizer, graph, "last_hidden_state")
    mean = models.Pooling(16)
    made = {mode: SentenceTransformer(modules=[plain, models.Pooling(16, mode)]) for mode in MODES}
    made["prompted"] = SentenceTransformer(
        modules=[models.Transformer(source, 24, do_lower_case=True), mean, models.Normalize()],
        prompts=PROMPTS,
        default_prompt_name="document",
    )
    made["dense"] = made["whole"] = SentenceTransformer(modules=[plain, mean, models.Dense(16, 8)])
    made["fixed"] = made["mean"]
    for name, model in made.items():
        model.save(str(folder / name), create_model_card=False)
        (folder / name / "model.safetensors").unlink()
        file = folder / name / "onnx/model.onnx"
        file.parent.mkdir()
        if name == "whole":
            export(model, plain.tokenizer, file, "sentence_embedding")
        elif name == "fixed":
            export(plain.auto_model, plain.tokenizer, file, "last_hidden_state", length=48)
        else:
            os.link(graph, file)
    made["source"] = SentenceTransformer(source)
    answers = {name: model.encode(TEXTS).tolist() for name, model in made.items()}
    prompted = made["prompted"]
    queries = prompted.encode_query(QUERIES)
    return answers | {
        "as_queries": prompted.encode_query(TEXTS).tolist(),
        "cosines": prompted.similarity(queries, prompted.encode_document(TEXTS)).tolist(),
    }


def cross_encoder(name, folder):
    model = CrossEncoder(name)
    answers = scores(model)
    export(model.model, model.tokenizer, folder / "model.onnx", "logits")
    model.tokenizer.save_pretrained(folder)
    model.config.save_pretrained(folder)
    return answers


def main(folder):
    torch.manual_seed(1)
    answers = {"texts": TEXTS, "queries": QUERIES, **small_encoders(folder)}
    minilm = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    answers["minilm"] = minilm.encode(TEXTS).tolist()
    answers["minilm_tokens"] = int(minilm.tokenize(TEXTS)["attention_mask"].sum())
    answers["marco"] = cross_encoder("cross-encoder/ms-marco-MiniLM-L6-v2", folder / "marco")
    scorer = small(RobertaForSequenceClassification, folder / "unused", num_labels=1)
    answers["scorer"] = cross_encoder(scorer, folder / "scorer")
    shutil.rmtree(scorer)
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
