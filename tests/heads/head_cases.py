"""Every kind of head, with random weights and inputs, and an oracle that scores every path in plain loops."""

import itertools
import math

import torch

from pmmtorch import CRF, HMM, MEMM, PMC, PMM, nets

IOB2 = ["O", "B-PER", "I-PER"]
BIOES = ["O", "B-X", "I-X", "E-X", "S-X"]
WIDTH, SYMBOLS = 5, 4

CASES = {
    "crf": lambda labels: CRF(WIDTH, labels),
    "crf-scores": lambda labels: CRF(None, labels),
    "crf-neural": lambda labels: CRF(WIDTH, labels, transitions="neural"),
    "crf-none": lambda labels: CRF(WIDTH, labels, transitions="none"),
    "memm": lambda labels: MEMM(WIDTH, labels),
    "hmm": lambda labels: HMM(WIDTH, labels),
    "pmc": lambda labels: PMC(WIDTH, labels, hidden_size=6),
    "pmm": lambda labels: PMM(WIDTH, labels, hidden_size=6),
    "hmm-ids": lambda labels: HMM(None, labels, observation_model=nets.Categorical(SYMBOLS)),
    "pmc-ids": lambda labels: PMC(None, labels, observation_model=nets.Categorical(SYMBOLS), hidden_size=6),
    "pmm-ids": lambda labels: PMM(None, labels, observation_model=nets.Categorical(SYMBOLS), hidden_size=6),
    "pmm-vectors": lambda labels: PMM(None, labels, observation_model=nets.Gaussian(2), hidden_size=6),
    "pmm-ids-features": lambda labels: PMM(
        WIDTH, labels, observation_model=nets.Categorical(SYMBOLS), hidden_size=6
    ),
}


def shake(module, scale=0.5):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(std=scale)
    return module


def make_head(case, device, labels=IOB2, dtype=torch.float64):
    torch.manual_seed(0)
    return shake(CASES[case](labels)).to(device, dtype)


def make_inputs(head, batch, length):
    """Keyword arguments for the head, without a mask."""
    like, inputs = next(head.parameters()), {}
    if head.input_size or not head.is_generative:
        inputs["features"] = torch.randn(batch, length, head.input_size or len(head.labels)).to(like)
    if head.is_generative and isinstance(head.observation_model, nets.Gaussian):
        inputs["observations"] = torch.randn(batch, length, 2).to(like)
    elif head.is_generative:
        inputs["observations"] = torch.randint(SYMBOLS, (batch, length)).to(like.device)
    return inputs


def path_scores(chain, row=0):
    """The score of every path of one unmasked row."""
    _, length, size = chain.emissions.shape
    emissions, start, end = (x[row].tolist() for x in (chain.emissions, chain.start, chain.end))
    moves = chain.transitions.expand(*chain.emissions.shape, size)[row].tolist()
    return {
        path: start[path[0]]
        + end[path[-1]]
        + sum(emissions[t][path[t]] for t in range(length))
        + sum(moves[t][path[t - 1]][path[t]] for t in range(1, length))
        for path in itertools.product(range(size), repeat=length)
    }


def total(scores):
    return sum(map(math.exp, scores.values()))
