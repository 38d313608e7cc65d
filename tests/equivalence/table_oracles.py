"""Tables built with plain loops, from scores or from a model's steps."""

import functools
import itertools
import random

import torch

# For each family, the symbols that the score of the move into position n may read.
READS = {
    "pmc": lambda n, y: y[max(n - 1, 0) : n + 1],
    "pmm": lambda n, y: y[: n + 1],
    "crf": lambda n, y: y,
}


def tabulate(function, tags=2, symbols=2, length=3):
    """`function(x, y)` for every pair of sequences."""
    xs, ys = (list(itertools.product(range(size), repeat=length)) for size in (tags, symbols))
    values = torch.tensor([[function(x, y) for y in ys] for x in xs], dtype=torch.float64)
    return values.reshape([tags] * length + [symbols] * length)


def posterior(scores):
    return scores - scores.logsumexp(tuple(range(scores.dim() // 2)))


def random_crf(family, seed, tags=2, symbols=2, length=3, scale=1.0):
    generator = random.Random(seed)
    weight = functools.cache(lambda *key: generator.gauss(0, scale))

    def step(n, x, y):
        move = x[max(n - 1, 0) : n + 1]
        if family == "hmm":
            return weight("move", n, move) + weight("emit", n, x[n], y[n])
        return weight(n, move, READS[family](n, y))

    return posterior(tabulate(lambda x, y: sum(step(n, x, y) for n in range(length)), tags, symbols, length))


def factorises(joint, family):
    """Whether a joint table is the product of its own conditionals in the family's graph."""
    length, probs = joint.dim() // 2, joint.exp()

    def marginal(axes):
        others = [axis for axis in range(2 * length) if axis not in axes]
        return probs.sum(others, keepdim=True) if others else probs

    product = 1
    for n in range(length):
        before = [n - 1] if n else []
        if family == "hmm":
            factors = [([n], before), ([length + n], [n])]
        else:
            first = 0 if family == "pmm" else max(n - 1, 0)
            factors = [([n, length + n], before + list(range(length + first, length + n)))]
        for outcomes, conditions in factors:
            product = product * marginal(outcomes + conditions) / marginal(conditions)
    return torch.allclose(product, probs, rtol=1e-9, atol=0)
