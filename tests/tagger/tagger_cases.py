"""Small taggers of every kind, on a toy corpus."""

import random

import torch

from pmmtorch import Tagger

SMALL = {"hidden_size": 8, "embedding_size": 4}
CASES = {
    "crf-bilstm": ("crf", {"name": "bilstm", "num_layers": 2, **SMALL}),
    "crf-lstm": ({"name": "crf", "transitions": "neural"}, {"name": "lstm", "num_layers": 2, **SMALL}),
    "crf-simple": ("crf", {"name": "window", "width": 0, **SMALL}),
    "crf-window": ("crf", {"name": "window", "width": 1, "look_ahead": 2, **SMALL}),
    "softmax-lstm": ({"name": "crf", "transitions": "none"}, {"name": "lstm", **SMALL}),
    "memm-lstm": ("memm", {"name": "lstm", **SMALL}),
    "pmm-window": ({"name": "pmm", "hidden_size": 8}, {"name": "window", "width": 1, **SMALL}),
    "hmm": ("hmm", None),
    "pmc": ({"name": "pmc", "hidden_size": 8}, None),
    "pmm": ({"name": "pmm", "hidden_size": 8}, None),
}
GENERATIVE = ["hmm", "pmc", "pmm"]
STREAMING = [case for case in CASES if case != "crf-bilstm"]


def corpus(count=60, seed=0, scheme="IOB2"):
    rng = random.Random(seed)
    sentences, tag_lists = [], []
    for _ in range(count):
        name = [
            rng.choice(["Ada", "Bo", "Cy"]) + rng.choice(["", "ric", "lena", "man"])
            for _ in range(rng.randint(1, 3))
        ]
        tags = ["B-PER"] + ["I-PER"] * (len(name) - 1)
        if scheme == "BIOES":
            tags[-1] = "S-PER" if len(name) == 1 else "E-PER"
        before, after = (
            rng.choices(["we", "saw", "met", "at", "9:30", ","], k=rng.randint(0, 3)) for _ in range(2)
        )
        sentences.append(before + name + after)
        tag_lists.append(["O"] * len(before) + tags + ["O"] * len(after))
    return sentences, tag_lists


def make_tagger(case, scheme="IOB2", noise=0.5):
    """An untrained tagger in eval mode, with weights large enough for every term to matter."""
    torch.manual_seed(0)
    tagger = Tagger.build(*corpus(scheme=scheme), *CASES[case])
    with torch.no_grad():
        for parameter in tagger.parameters():
            parameter += noise * torch.randn_like(parameter)
    return tagger.eval()


def train(tagger, sentences, tag_lists, steps=80):
    batch = tagger.encode(sentences, tag_lists).batch(range(len(sentences))).to(tagger.device)
    optimizer = torch.optim.Adam(tagger.train().parameters(), lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        tagger.loss(batch, float(tagger.is_generative)).backward()
        optimizer.step()
    return tagger.eval()


def text(length, seed=1):
    words = [word for sentence in corpus()[0] for word in sentence] + ["Unseen", "iPod", "", "NEW"] * 9
    return random.Random(seed).choices(words, k=length)
