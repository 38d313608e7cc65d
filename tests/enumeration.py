"""An oracle too simple to be wrong: score every path of each compacted row, in float64."""

import itertools
from math import inf

import torch


def random_scores(seed, B=3, T=5, K=3, scale=1.0, forbid=0.0, per_position=None, dtype=torch.float32):
    """Keyword arguments for Chain: any mask, NaN under it, any layout, and always one legal path a row."""
    rng = torch.Generator().manual_seed(seed)

    def coin(p=0.5):
        return torch.rand((), generator=rng).item() < p

    def scores(*shape):
        values = (torch.randn(shape, generator=rng, dtype=torch.float64) * scale).clamp(-1e4, 1e4)
        drop = torch.rand(shape, generator=rng) < forbid
        drop[..., safe] = False
        return values.masked_fill(drop, -inf).to(dtype)

    safe = seed % K
    per_position = coin() if per_position is None else per_position
    mask = torch.rand(B, T, generator=rng) < 0.7 if coin(0.8) else None
    legal = torch.rand(K + 1, K + 1, generator=rng) >= forbid if forbid and coin() else None
    if legal is not None:
        legal[safe, safe] = legal[K, safe] = legal[safe, K] = True
    emissions, transitions = scores(B, T, K), scores(B, T, K, K) if per_position else scores(K, K)
    if mask is not None:
        emissions[~mask] = torch.nan
        if per_position:
            transitions[~mask | (mask.cumsum(1) == 1)] = torch.nan
    start, end = ((scores(B, K) if coin() else scores(K)) if coin(0.8) else None for _ in range(2))
    return {
        "emissions": emissions,
        "transitions": transitions,
        "start": start,
        "end": end,
        "mask": mask,
        "legal": legal,
    }


def leaves(scores, device="cpu", dtype=None):
    """A copy on a device whose floating tensors require gradients."""
    return {
        name: x
        if x is None
        else x.detach().to(device, dtype).clone().requires_grad_()
        if x.is_floating_point()
        else x.to(device)
        for name, x in scores.items()
    }


class Enumerated:
    """Chain's queries, from the table of each row's legal paths."""

    def __init__(self, emissions, transitions, start=None, end=None, mask=None, legal=None):
        self.shape = B, T, K = emissions.shape
        self.parts = emissions, transitions, start, end, legal
        self.live = [[t for t in range(T) if mask is None or mask[b, t]] for b in range(B)]
        self.rows = [self._table(b, self.live[b], True) for b in range(B)]

    def _table(self, b, live, ends):
        emissions, transitions, start, end, legal = self.parts
        B, T, K = self.shape
        paths = torch.tensor(list(itertools.product(range(K), repeat=len(live))), dtype=torch.long)
        score = torch.zeros(len(paths), dtype=torch.float64) + emissions[b, :0].sum()
        allowed = torch.ones(len(paths), dtype=torch.bool)
        for n, t in enumerate(live):
            tag, before = paths[:, n], paths[:, n - 1] if n else K
            score = score + emissions[b, t, tag]
            if n:
                score = score + transitions.expand(B, T, K, K)[b, t][before, tag]
            elif start is not None:
                score = score + start.expand(B, K)[b, tag]
            if legal is not None:
                allowed &= legal[before, tag]
            if ends and t == live[-1]:
                score = score if end is None else score + end.expand(B, K)[b, tag]
                allowed &= True if legal is None else legal[tag, K]
        allowed &= score > -inf
        return paths[allowed], score[allowed]

    def log_partition(self):
        return torch.stack([score.logsumexp(0) for _, score in self.rows])

    def log_prob(self, tags):
        values = []
        for b, (paths, score) in enumerate(self.rows):
            gold = tags[b, self.live[b]]
            values.append(score.log_softmax(0)[((paths == gold) | (gold == -100)).all(1)].logsumexp(0))
        return torch.stack(values)

    def _tally(self, paths, score, *steps):
        K = self.shape[2]
        zeros = torch.zeros([K] * len(steps), dtype=torch.float64)
        return zeros.index_put(tuple(paths[:, n] for n in steps), score.softmax(0), accumulate=True)

    def _by_position(self, entry, *size):
        result = torch.zeros(*self.shape, *size, dtype=torch.float64) + self.parts[0][:, :0].sum()
        for b, live in enumerate(self.live):
            for n, t in enumerate(live):
                result[b, t] = entry(b, n)
        return result

    def marginals(self):
        return self._by_position(lambda b, n: self._tally(*self.rows[b], n))

    def pair_marginals(self):
        return self._by_position(lambda b, n: self._tally(*self.rows[b], n - 1, n) if n else 0, self.shape[2])

    def filtered(self):
        return self._by_position(lambda b, n: self._tally(*self._table(b, self.live[b][: n + 1], False), n))

    def entropy(self):
        return torch.stack([-(score.softmax(0) * score.log_softmax(0)).sum() for _, score in self.rows])

    def kl(self, other):
        values = []
        for (paths, score), (their_paths, their_score) in zip(self.rows, other.rows, strict=True):
            index = {tuple(path): i for i, path in enumerate(their_paths.tolist())}
            found = [index.get(tuple(path)) for path in paths.tolist()]
            if None in found:
                values.append(torch.tensor(inf, dtype=torch.float64) + self.parts[0][:, :0].sum())
            else:
                values.append(
                    (score.softmax(0) * (score.log_softmax(0) - their_score.log_softmax(0)[found])).sum()
                )
        return torch.stack(values)

    def topk(self, k):
        B, T, _ = self.shape
        tags, log_probs = torch.full((k, B, T), -100), torch.full((k, B), -inf, dtype=torch.float64)
        for b, (paths, score) in enumerate(self.rows):
            tags[:, b, self.live[b]] = -1
            for rank, index in enumerate(score.argsort(descending=True)[:k]):
                tags[rank, b, self.live[b]] = paths[index]
                log_probs[rank, b] = score.detach().log_softmax(0)[index]
        return tags, log_probs

    def viterbi(self):
        return self.topk(1)[0][0]
