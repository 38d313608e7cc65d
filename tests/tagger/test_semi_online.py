"""A stream's steps with durations, against the batch queries on each prefix."""

import numpy as np
import pytest
import torch

from pmmtorch.chain import Chain
from pmmtorch.heads.durations import Durations
from pmmtorch.tagger.semi_online import SemiDecoder, SemiFilter

K, T = 3, 9
KINDS = {"free": (False, False), "law": (True, False), "censored": (True, True)}


def model(kind, D):
    torch.manual_seed(D)
    durations, legal = Durations(K, D, *KINDS[kind]).double(), torch.ones(K + 1, K + 1, dtype=torch.bool)
    legal[1, 1] = False
    for table in durations.parameters():
        table.detach().normal_()
    scores = torch.randn(1, T, K, K, dtype=torch.float64) + 2 * torch.eye(K)
    scores[..., 1, 1] = -torch.inf
    steps = [scores[0, 0, :1].numpy(), *scores[0, 1:].numpy()]
    end = torch.randn(K, dtype=torch.float64)

    def chain(length, end=None):
        return durations(
            Chain(scores.new_zeros(1, length, K), scores[:, :length], scores[0, 0, 0], end), legal
        )

    return durations.requires_grad_(False).hazards(legal), steps, chain, end


@pytest.mark.parametrize("D", [1, 2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_steps_match_the_chain(kind, D):
    hazards, steps, chain, end = model(kind, D)
    online, decoder, tags = SemiFilter(hazards, T), SemiDecoder(hazards, None), []
    for t, scores in enumerate(steps):
        online.push(scores)
        tags += decoder.push(scores)
        np.testing.assert_allclose(online.probs, chain(T).filtered()[0, t], atol=1e-12)
        if kind == "censored":
            np.testing.assert_allclose(online.smoothed(), chain(t + 1).marginals()[0], atol=1e-12)
            assert online.entropy == pytest.approx(chain(t + 1).entropy().item())
    online.close(end[:, None].numpy())
    np.testing.assert_allclose(online.smoothed(), chain(T, end).marginals()[0], atol=1e-12)
    assert online.entropy == pytest.approx(chain(T, end).entropy().item())
    assert tags + decoder.close(end[:, None].numpy()) == chain(T, end).viterbi()[0].tolist()


@pytest.mark.parametrize("max_delay", [0, 2])
def test_a_forced_path_is_prompt_and_legal(max_delay):
    hazards, steps, chain, end = model("law", 3)
    decoder, tags = SemiDecoder(hazards, max_delay), []
    for t, scores in enumerate(steps, 1):
        tags += decoder.push(scores)
        assert len(tags) >= t - max_delay
    tags += decoder.close(end[:, None].numpy())
    assert chain(T, end).log_prob(torch.tensor([tags])).isfinite()


def test_the_hazards_of_a_law_sum_to_one():
    hazards = model("law", 4)[0]
    np.testing.assert_allclose(np.exp(hazards.stay[::2]) + np.exp(hazards.leave[::2]), 1)
    np.testing.assert_allclose(hazards.enter, 0, atol=1e-12)
    assert hazards.leave[1, 0] == 0  # tag 1 may not repeat
