import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import norm
from signal_cases import accuracy, recordings
from torch.testing import assert_close

from pmmtorch import Tagger, VectorTagger
from pmmtorch.tagger import push_all

SEQUENCES, TAGS = recordings()
CASES = {
    "hmm": ("hmm", None),
    "autoregressive": ({"name": "hmm", "gaussian": {"order": 2, "covariance": "full"}}, None),
    "triplet": ({"name": "hmm", "num_latent": 2, "decoding": "joint", "gaussian": {"components": 2}}, None),
    "pairwise": ({"name": "pmc", "hidden_size": 4, "gaussian": {"order": 1, "pairwise": True}}, None),
    "mixture": ({"name": "pmm", "hidden_size": 4, "gaussian": {"components": 2}, "stop": True}, None),
    "lstm": ("crf", {"name": "lstm", "hidden_size": 4}),
    "window": ("memm", {"name": "window", "hidden_size": 4}),
}
SAVED = Path(__file__).parent / "saved"


def shaken(case):
    torch.manual_seed(0)
    tagger = VectorTagger.build(SEQUENCES, TAGS, *CASES[case]).eval()
    with torch.no_grad():
        for weight in tagger.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return tagger


def test_an_hmm_agrees_with_enumeration_in_the_units_of_the_data():
    tagger, vectors = shaken("hmm"), SEQUENCES[0][13:17]
    law, moves = tagger.head.observation_model.law(), tagger.head.moves().detach().double().numpy()
    densities = norm.logpdf(vectors[:, None], law.mean[0, :, 0], law.covariance[0, :, 0].sqrt()).sum(2)
    scores = {
        path: densities[range(4), path].sum() + moves[(3, *path[:-1]), path].sum()
        for path in product(range(3), repeat=4)
    }
    assert -tagger.surprise([vectors]) == pytest.approx(np.logaddexp.reduce(list(scores.values())), abs=1e-3)
    assert tagger.predict([vectors]) == [[tagger.labels[tag] for tag in max(scores, key=scores.get)]]


@pytest.mark.parametrize("case", CASES)
def test_batches_streams_and_a_saved_copy_agree(case, tmp_path, device):
    tagger = shaken(case).to(device)
    rows = [SEQUENCES[0][:20], SEQUENCES[1][:1], np.zeros((0, 2)), SEQUENCES[2][10:19]]
    expected = [tagger.predict([row])[0] for row in rows]
    assert tagger.predict(rows) == expected and list(map(len, expected)) == [20, 1, 0, 9]
    assert tagger.predict([torch.tensor(rows[0]), rows[3].tolist()]) == [expected[0], expected[3]]

    tagger.save(tmp_path / "model")
    loaded = Tagger.load(tmp_path / "model", device)
    assert isinstance(loaded, VectorTagger)
    assert_close(loaded.chain(rows).marginals(), tagger.chain(rows).marginals())

    ahead, behind = loaded.stream(), loaded.stream()
    steps = [ahead.push(torch.tensor(row)) for row in rows[0][:11]]
    pairs = [push_all([ahead, behind], pair) for pair in zip(rows[0][11:], rows[3], strict=True)]
    steps += [pair[0] for pair in pairs]
    assert [tag for step in steps for tag in step.committed] + ahead.finish() == expected[0]
    assert [tag for pair in pairs for tag in pair[1].committed] + behind.finish() == expected[3]
    probs = torch.stack([step.probs for step in steps if step.probs is not None])
    assert_close(probs, tagger.chain(rows[:1]).filtered()[0, : len(probs)].cpu(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["vectors", "table"])
def test_saved_folders_keep_their_answers(name):
    expected = json.loads((SAVED / "expected.json").read_text())[name]
    found = Tagger.load(SAVED / name).chain([expected["input"]]).marginals()[0]
    assert_close(found, torch.tensor(expected["marginals"]), atol=1e-5, rtol=0)


def test_em_finds_the_regimes_from_two_labelled_stretches_and_a_set():
    few = [[None] * len(tags) for tags in TAGS]
    for name, given in (("rest", "rest"), ("run", "run"), ("walk", {"walk", "run"})):
        row = next(row for row, tags in enumerate(TAGS) if name in tags)
        few[row] = [given if tag == name else old for tag, old in zip(TAGS[row], few[row], strict=True)]
    tagger = VectorTagger.build(SEQUENCES, few, "hmm")
    tagger.fit_em(SEQUENCES, few, restarts=2)
    fresh, gold = recordings(seed=1)
    assert accuracy(tagger.predict(fresh), gold) > 0.93


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        ([[[0, 1], [np.nan, 2]]], "sequence 0: feature 0 is nan at step 1"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], r"sequence 1: expected the shape \[steps,2\], got \[2, 3\]"),
        (np.zeros((5, 2)), "wrap it in"),
        ([["a", "b"]], "expected numbers"),
        ([[[0, 1], [2]]], "differ in length"),
        ([[[1e300, 0]]], "standard deviations from the mean"),
    ],
)
@pytest.mark.parametrize("case", ["hmm", "lstm"])
def test_bad_sequences_are_refused(case, sequences, message):
    with pytest.raises(ValueError, match=message):
        shaken(case).predict(sequences)


def test_a_stream_survives_a_bad_step():
    stream, twin = shaken("autoregressive").stream(), shaken("autoregressive").stream()
    for row in SEQUENCES[0][:3]:
        for bad in ([np.nan, 0], [1.0], "word"):
            with pytest.raises(ValueError, match="2 finite numbers"):
                stream.push(bad)
        assert_close(stream.push(row).probs, twin.push(row).probs)


@pytest.mark.parametrize(
    ("head", "encoder", "message"),
    [
        ("feature_crf", None, "feature_crf is for words"),
        ("crf", "pretrained", "pretrained is for words"),
        ({"name": "crf", "gaussian": {}}, None, "needs a generative head"),
        ({"name": "hmm", "gaussian": {"ordre": 1}}, None, "no option 'ordre'"),
    ],
)
def test_options_for_words_are_refused(head, encoder, message):
    with pytest.raises(ValueError, match=message):
        VectorTagger.build(SEQUENCES, TAGS, head, encoder)
