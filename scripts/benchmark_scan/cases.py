"""The work that is timed. Each case gives our call, the peers' calls, and a check that they agree."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import pmmtorch

Call = Callable[[], Any]


@dataclass
class Case:
    ours: Call
    peers: dict[str, Call]
    check: Callable[[Any, Any], None]


class Problem:
    """Random scores and tags. The first row is full, and the others have between T/2 and T positions."""

    def __init__(self, B: int, T: int, K: int, device: str) -> None:
        torch.manual_seed(0)
        self.B, self.T, self.K = B, T, K
        self.lengths = torch.randint(T // 2, T + 1, (B,), device=device)
        self.lengths[0] = T
        self.mask = torch.arange(T, device=device) < self.lengths[:, None]
        self.emissions = torch.randn(B, T, K, device=device)
        self.transitions = torch.randn(K, K, device=device)
        self.tags = torch.randint(K, (B, T), device=device)

    def chain(self) -> Any:
        return pmmtorch.Chain(self.emissions, self.transitions, mask=self.mask)

    def layers(self) -> tuple[Any, Any]:
        from torchcrf import CRF

        peer = CRF(self.K, batch_first=True).to(self.mask.device)
        peer.transitions.data = self.transitions.clone()
        return pmmtorch.CRF.from_pytorch_crf(peer.state_dict()).to(self.mask.device), peer

    def edges(self, transitions: Tensor) -> Tensor:
        """torch-struct's potentials [B,T-1,to,from]."""
        edges = transitions.expand(self.B, self.T, self.K, self.K)[:, 1:].mT + self.emissions[:, 1:, :, None]
        return torch.cat([edges[:, :1] + self.emissions[:, :1, None, :], edges[:, 1:]], 1)

    def struct(self, edges: Tensor) -> Any:
        import torch_struct

        with warnings.catch_warnings(action="ignore"):
            return torch_struct.LinearChainCRF(edges, self.lengths)

    def close(self, ours: Any, theirs: Any) -> None:
        """Relative to the largest entry. The peers' float32 sums drift with the length: 1% at 5,000."""
        for a, b in zip(ours, theirs, strict=True):
            b = torch.as_tensor(b).to(a)
            torch.testing.assert_close(a, b, rtol=0, atol=1e-5 * self.T * b.abs().max().item())


def step(loss: Call, *leaves: Tensor) -> Call:
    """A call that returns the loss and its gradients."""
    for leaf in leaves:
        leaf.requires_grad_()

    def call() -> Any:
        for leaf in leaves:
            leaf.grad = None
        value = loss()
        value.backward()
        return [value, *[leaf.grad for leaf in leaves]]

    return call


def loss(p: Problem) -> Case:
    head, peer = p.layers()
    e, tags, mask = p.emissions, p.tags, p.mask
    return Case(
        step(lambda: head.loss(e, tags, mask), e, *head.parameters()),
        {"pytorch-crf": step(lambda: -peer(e, tags, mask, "token_mean"), e, *peer.parameters())},
        lambda ours, theirs: p.close(ours[:2], theirs[:2]),
    )


def viterbi(p: Problem) -> Case:
    head, peer = p.layers()
    head.requires_grad_(False)
    peer.requires_grad_(False)

    def check(ours: Tensor, theirs: list[list[int]]) -> None:
        same = ours[p.mask].cpu() == torch.tensor([tag for path in theirs for tag in path])
        assert same.double().mean() > 0.995, "only float32 near ties may differ"

    return Case(
        lambda: head(p.emissions, p.mask).viterbi(),
        {"pytorch-crf": lambda: peer.decode(p.emissions, p.mask)},
        check,
    )


def per_position(p: Problem) -> Case:
    e, tags, mask = p.emissions, p.tags, p.mask
    moves = torch.randn(p.B, p.T, p.K, p.K, device=e.device)

    def gold() -> Tensor:
        pairs = (tags[:, :-1] * p.K + tags[:, 1:])[..., None]
        moved = moves.flatten(2).gather(2, torch.nn.functional.pad(pairs, (0, 0, 1, 0)))[:, 1:, 0]
        return (e.gather(2, tags[..., None])[..., 0] * mask).sum() + (moved * mask[:, 1:]).sum()

    def loop() -> Tensor:
        (alpha, *scores), (_, *tables) = e.unbind(1), moves.unbind(1)
        for score, table, live in zip(scores, tables, mask[:, 1:, None].unbind(1), strict=True):
            alpha = torch.where(live, (alpha[:, :, None] + table).logsumexp(1) + score, alpha)
        return alpha.logsumexp(1).sum() - gold()

    return Case(
        step(lambda: pmmtorch.Chain(e, moves, mask=mask).loss(tags, "sum"), e, moves),
        {
            "torch loop": step(loop, e, moves),
            "torch-struct": step(lambda: p.struct(p.edges(moves)).partition.sum() - gold(), e, moves),
        },
        p.close,
    )


def _query(p: Problem, ours: Callable[[Any], Any], theirs: Callable[[Any], Any], check: Any) -> Case:
    edges = p.edges(p.transitions)  # the peer's input is made outside the timing
    return Case(lambda: ours(p.chain()), {"torch-struct": lambda: theirs(p.struct(edges.detach()))}, check)


def marginals(p: Problem) -> Case:
    return _query(
        p, lambda c: c.marginals(), lambda d: d.marginals, lambda a, b: p.close([a[:, 1:]], [b.sum(-1)])
    )


def entropy(p: Problem) -> Case:
    return _query(p, lambda c: c.entropy(), lambda d: d.entropy, lambda a, b: p.close([a], [b]))


def _paths(edges: Tensor) -> Tensor:
    """Tags [n,B,T] from torch-struct's edge indicators."""
    return torch.cat([edges[:, :, :1].sum(-2), edges.sum(-1)], 2).argmax(-1)


def sample(p: Problem) -> Case:
    def check(ours: Tensor, theirs: Tensor) -> None:
        # A sample's surprise has the entropy as its mean, and a spread of under 2 nats a position.
        for path in (ours[0], _paths(theirs)[0]):
            gap = (p.chain().log_prob(path) + p.chain().entropy()).sum()
            assert gap.abs() < 8 * p.mask.sum().sqrt()

    return _query(p, lambda c: c.sample((1,)), lambda d: d.sample((1,)), check)


def five_best(p: Problem) -> Case:
    def check(ours: tuple[Tensor, Tensor], theirs: Tensor) -> None:
        p.close([ours[1]], [torch.stack([p.chain().log_prob(path) for path in _paths(theirs)])])

    return _query(p, lambda c: c.topk(5), lambda d: d.topk(5), check)


def log_partition(p: Problem) -> Case | None:
    if p.B == 1 or p.mask.is_cuda:
        return None
    import jax
    import jax.numpy as jnp

    def total(emissions: Any, transitions: Any, mask: Any) -> Any:
        def advance(alpha: Any, inputs: Any) -> Any:
            score, live = inputs
            return jnp.where(
                live[:, None], jax.nn.logsumexp(alpha[:, :, None] + transitions, 1) + score, alpha
            ), None

        alpha, _ = jax.lax.scan(advance, emissions[:, 0], (emissions[:, 1:].swapaxes(0, 1), mask[:, 1:].T))
        return jax.nn.logsumexp(alpha, 1).sum()

    jitted = jax.jit(jax.value_and_grad(total, (0, 1)))
    arrays = [jnp.asarray(x.numpy()) for x in (p.emissions, p.transitions, p.mask)]
    jitted(*arrays)
    return Case(
        step(lambda: p.chain().log_partition().sum(), p.emissions, p.transitions),
        {"JAX scan": lambda: jax.block_until_ready(jitted(*arrays))},
        lambda ours, theirs: p.close(ours, [x.tolist() for x in jax.tree.leaves(theirs)]),
    )


CASES = {
    case.__name__: case
    for case in (loss, viterbi, per_position, marginals, entropy, sample, five_best, log_partition)
}
