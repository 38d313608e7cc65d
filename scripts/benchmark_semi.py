"""Time the semi-Markov loss and gradient beside torch-struct's and a torch loop's. Needs the `bench` extra.

    python scripts/benchmark_semi.py [--shapes held-out]
    python scripts/benchmark_semi.py --queries

The peers have no tail, so runs longer than D are forbidden. Their losses and gradients are checked against
ours. At 16×128×9 with D = 16, each of torch-struct's largest temporaries would take 12 GB. So it is timed on
as many rows as `PEER_BYTES` allows, and that time is scaled to the whole batch.
"""

import argparse
import statistics
import time
import warnings
from itertools import groupby
from math import inf

import torch
from torch_struct import SemiMarkovCRF

from pmmtorch import Chain, SemiMarkovChain

SHAPES = {  # B, T, K, D
    "main": [(16, 128, 9, 16)],
    "held-out": [(1, 20, 5, 4), (32, 31, 13, 6), (4, 64, 37, 3), (2, 120, 3, 25), (2, 2000, 4, 7)],
}
QUERY_SHAPES = [(16, 128, 9, 16), (16, 128, 9, 128), (16, 128, 72, 16), (1, 20_000, 9, 16)]
PEER_BYTES = 1 << 27
"""The most that one of torch-struct's temporaries may take, unless it is for a single row."""
NEVER = -1e5  # torch-struct's own stand-in for -inf


class Problem:
    """Standard normal scores, and tags whose runs have 1 to D positions."""

    def __init__(self, B, T, K, D):
        torch.manual_seed(0)
        self.shape = B, T, K, D
        self.leaves = [torch.randn(shape, requires_grad=True) for shape in ((B, T, K), (K, K), (K, D))]
        runs = torch.randint(1, K, (B, T)).cumsum(1) % K
        self.tags = torch.stack([row.repeat_interleave(torch.randint(1, D + 1, (T,)))[:T] for row in runs])
        self.tail = torch.tensor([[-inf, 0]]).repeat(K, 1)
        self.gold = torch.zeros(B, T, K, D, dtype=torch.bool)  # by first position, tag and length
        for b, row in enumerate(self.tags.tolist()):
            for tag, run in groupby(range(T), row.__getitem__):
                first, *others = run
                self.gold[b, first, tag, len(others)] = True

    def chain(self):
        emissions, transitions, durations = self.leaves
        return SemiMarkovChain(Chain(emissions, transitions), durations, self.tail)

    def ours(self):
        return self.chain().loss(self.tags, "sum")

    def plain(self):
        return Chain(*self.leaves[:2]).loss(self.tags, "sum")

    def segments(self):
        """The scores [B,T,K,D] of segments, those [K,K] of moves between them, and the gold paths' total."""
        (_, _, K, D), (emissions, transitions, durations), tags = self.shape, self.leaves, self.tags
        inside = torch.nn.functional.pad(emissions, (0, 0, 0, D - 1)).unfold(1, D, 1).cumsum(3)
        scores = inside + durations + transitions.diagonal()[:, None] * torch.arange(D)
        changes = transitions[tags[:, :-1], tags[:, 1:]][tags[:, :-1] != tags[:, 1:]]
        between = transitions.masked_fill(torch.eye(K, dtype=torch.bool), NEVER)
        return scores, between, scores[self.gold].sum() + changes.sum()

    def struct(self):
        (_, T, K, _), (scores, between, gold) = self.shape, self.segments()
        opening = torch.full((1, K, K), NEVER).index_fill(2, torch.tensor(0), 0)
        moves = torch.cat([opening, between.T.expand(T - 1, K, K)])[:, None]
        edges = torch.nn.functional.pad(scores.mT[..., None] + moves, (0, 0, 0, 0, 1, 0), value=NEVER)
        with warnings.catch_warnings(action="ignore"):
            return SemiMarkovCRF(edges).partition.sum() - gold

    def loop(self):
        """The same O(K² + K·D) a step as ours, in the log domain."""
        B, _, K, D = self.shape
        scores, between, gold = self.segments()
        entering, pending = torch.zeros(B, K), torch.full((B, K, D), NEVER)
        for here in scores.unbind(1):
            pending = torch.logaddexp(pending, entering[..., None] + here)  # by the positions left
            ended, pending = pending[..., 0], torch.nn.functional.pad(pending, (-1, 1), value=NEVER)
            entering = (ended[..., None] + between).logsumexp(1)
        return ended.logsumexp(1).sum() - gold

    def step(self, loss):
        """A loss and its gradients."""
        for leaf in self.leaves:
            leaf.grad = None
        (value := loss()).backward()
        return [value, *(leaf.grad for leaf in self.leaves)]


def timed(call, *arguments):
    """Median milliseconds over 0.5 s and at least three calls, or one call of over 2 s; and the result."""
    times = []
    while sum(times) < 0.5 or (len(times) < 3 and sum(times) < 2):
        begin = time.perf_counter()
        result = call(*arguments)
        times.append(time.perf_counter() - begin)
    return 1e3 * statistics.median(times), result


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def name(shape):
    return "{}×{:,}×{}, D = {}".format(*shape)


def compare(shapes):
    show("B×T×K", "Ours, ms", "torch-struct", "Torch loop", "`Chain`, ms")
    show(*["---"] * 5)
    for B, T, K, D in shapes:
        whole = Problem(B, T, K, D)
        part = Problem(min(max(PEER_BYTES // (2 * T * (K * D) ** 3), 1), B), T, K, D)
        for loss in (whole.ours, whole.plain):
            whole.step(loss)  # compiles the kernels
        (ms, _), (plain, _), cells = timed(whole.step, whole.ours), timed(whole.step, whole.plain), []
        for problem, peer in ((part, part.struct), (whole, whole.loop)):
            peer_ms, theirs = timed(problem.step, peer)
            for a, b in zip(problem.step(problem.ours), theirs, strict=True):  # float32 drifts with T
                torch.testing.assert_close(a, b, rtol=0, atol=2e-5 * T * b.abs().max().item())
            peer_ms *= B / problem.shape[0]
            note = "" if problem.shape[0] == B else f", from {problem.shape[0]} of {B} rows"
            cells.append(f"{peer_ms / ms:,.0f}x ({peer_ms:,.1f}{note})")
        show(name(whole.shape), f"{ms:.3f}", *cells, f"{plain:.3f}")


def queries(shapes):
    def loss(problem, _):
        problem.step(problem.ours)

    def shortest_forbidden(problem, chain):
        durations = chain.durations.index_fill(1, torch.tensor(0), -inf)
        SemiMarkovChain(chain.chain, durations, chain.tail).log_partition().sum().backward()

    calls = {"Loss and gradient": loss, "Log-partition and gradient, length 1 forbidden": shortest_forbidden}
    for query in ("viterbi", "marginals", "filtered", "entropy", "sample"):
        calls[f"`{query}()`"] = lambda _, chain, query=query: getattr(chain, query)()
    calls["`topk(5)`"] = lambda _, chain: chain.topk(5)
    problems = [Problem(*shape) for shape in shapes]
    show("Milliseconds", *map(name, shapes))
    show(*["---"] * (len(shapes) + 1))
    for title, call in calls.items():
        call(problems[0], problems[0].chain())
        show(title, *(f"{timed(call, problem, problem.chain())[0]:,.2f}" for problem in problems))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", choices=SHAPES, default="main")
    parser.add_argument("--queries", action="store_true", help="time each of our queries, without peers")
    args = parser.parse_args()
    if args.queries:
        queries(QUERY_SHAPES)
    else:
        compare(SHAPES[args.shapes])
