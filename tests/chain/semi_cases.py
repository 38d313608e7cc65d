"""Random semi-Markov chains, and their enumeration: each path's runs are scored by the definition."""

from itertools import groupby
from math import inf

import torch
from enumeration import Enumerated, random_scores

from pmmtorch.chain import Chain, SemiMarkovChain


def random_semi(seed, B=3, T=5, K=3, D=None, scale=1.0, forbid=0.0, dtype=torch.float32, **options):
    """`random_scores` with durations, perhaps a tail, and a constant path that is always legal."""
    scores = random_scores(seed, B, T, K, scale, forbid, dtype=dtype, **options)
    rng = torch.Generator().manual_seed(seed + 1000)
    for name, width in (("durations", D or (1, 2, 3, 7)[seed % 4]), ("tail", 2)):
        values = (torch.randn(K, width, generator=rng, dtype=torch.float64) * scale).clamp(-1e4, 1e4)
        drop = torch.rand(K, width, generator=rng) < forbid
        drop[seed % K] = False
        scores[name] = values.masked_fill(drop, -inf).to(dtype)
    if seed % 5 < 2:
        scores["tail"] = None
    elif seed % 5 < 4:
        scores["tail"][:, 0] = -scores["tail"][:, 0].abs()
    return scores


def build(durations, tail=None, censored=False, **scores):
    return SemiMarkovChain(Chain(**scores), durations, tail, censored)


class EnumeratedSemi(Enumerated):
    def __init__(self, durations, tail=None, censored=False, **scores):
        self.durations, self.tail, self.censored = durations, tail, censored
        super().__init__(**scores)

    def _run(self, tag, length, is_open):
        row, D = self.durations[tag].double(), self.durations.shape[1]
        score = row[min(length, D) - 1]
        if is_open:
            onward = row[min(length, D) - 1 :]
            onward = onward[onward > -inf]
            if not len(onward):
                return score
            score = onward.max() if self.tail is None else onward.logsumexp(0)
        if self.tail is not None and length > D:
            score = score + (length - D) * self.tail[tag, 0]
        if self.tail is not None and length >= D and not is_open:
            score = score + self.tail[tag, 1]
        return score

    def _table(self, b, live, ends):
        paths, score = super()._table(b, live, ends)
        if not live:
            return paths, score
        K, n = self.shape[2], len(live)
        kinds = [(k, m, is_open) for k in range(K) for m in range(1, n + 1) for is_open in (False, True)]
        uses = torch.zeros(len(paths), len(kinds), dtype=torch.float64)
        for row, path in zip(uses.numpy(), paths.tolist(), strict=True):
            runs = [(tag, len(list(run))) for tag, run in groupby(path)]
            for index, run in enumerate(runs, 1):
                row[kinds.index((*run, index == len(runs) and (self.censored or not ends)))] += 1
        table = torch.stack([self._run(*kind) for kind in kinds])
        allowed = uses[:, table == -inf].sum(1) == 0
        return paths[allowed], (score + uses @ table.nan_to_num(neginf=0))[allowed]
