import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from tagger_cases import STREAMING, corpus, make_tagger, text, train
from torch.testing import assert_close

from pmmtorch import Chain
from pmmtorch.labels import find_break
from pmmtorch.tagger import push_all, reader
from pmmtorch.tagger.online import Decoder

every_stream = pytest.mark.parametrize("case", STREAMING)


def prefix(chain, length):
    """The chain of the first positions, without the end."""
    moves = chain.transitions if chain.transitions.dim() == 2 else chain.transitions[:, :length]
    return Chain(chain.emissions[:, :length], moves, chain.start)


def assert_near(found, expected):
    assert_close(found, expected.float().cpu(), rtol=0, atol=1e-5)


@every_stream
@pytest.mark.parametrize("scheme", ["IOB2", "BIOES"])
@pytest.mark.parametrize("length", [1, 2, 25])
def test_a_stream_gives_the_batch_answers(case, scheme, length, device):
    tagger, words = make_tagger(case, scheme).to(device, torch.float64), text(length)
    chain, stream, tags = tagger.chain([words]), tagger.stream(lag=3), []
    for count, word in enumerate(words):
        step = stream.push(word)
        tags += step.committed
        assert step.position == count - tagger.look_ahead
        if step.position < 0:
            assert step.probs is None
            continue
        so_far = prefix(chain, step.position + 1)
        assert_near(step.probs, chain.filtered()[0, step.position])
        assert_near(step.smoothed, so_far.marginals()[0, -4:])
        assert step.entropy == pytest.approx(so_far.entropy().item(), abs=1e-8)
    assert tags + stream.finish() == tagger.predict([words])[0]
    assert stream.last.position == length - 1
    assert stream.last.entropy == pytest.approx(chain.entropy().item(), abs=1e-8)
    assert_near(stream.last.smoothed, chain.marginals()[0, -4:])


@every_stream
@pytest.mark.parametrize(("scheme", "wait"), [("IOB2", 0), ("IOB2", 2), ("BIOES", 1), ("BIOES", 3)])
def test_max_delay_is_kept_and_the_tags_stay_legal(case, scheme, wait):
    tagger = make_tagger(case, scheme, noise=0.2)
    limit = tagger.look_ahead + wait
    stream, tags = tagger.stream(max_delay=limit), []
    for count, word in enumerate(text(40), 1):
        tags += stream.push(word).committed
        assert count - len(tags) <= limit
        whole = tags + stream.copy().finish()
        assert len(whole) == count
        assert find_break(whole, scheme) is None


@pytest.mark.parametrize("max_delay", [None, 0, 1, 2])
@pytest.mark.parametrize("seed", range(8))
def test_decoder_commits_what_enumeration_says_and_no_later(max_delay, seed):
    rng = np.random.default_rng(seed)
    scores = [rng.normal(size=(3 if t else 1, 3)) + 1.5 * np.eye(3)[: 3 if t else 1] for t in range(6)]
    for table in scores[1:]:
        table[0, 2] = -math.inf
    decoder, tags = Decoder(max_delay), []

    def score(path):
        return sum(table[a, b] for table, a, b in zip(scores, (0, *path), path, strict=False))

    def survivors(length, fixed):
        paths = [(*fixed, *rest) for rest in itertools.product(range(3), repeat=length - len(fixed))]
        return [
            max(ending, key=score)
            for j in range(3)
            if (ending := [p for p in paths if p[-1] == j and score(p) > -math.inf])
        ]

    def shared(paths):
        return [
            column[0] for column in itertools.takewhile(lambda c: len(set(c)) == 1, zip(*paths, strict=True))
        ]

    for length, table in enumerate(scores, 1):
        paths = survivors(length, tags)
        expected = shared(paths)
        if max_delay is not None and length - len(expected) > max_delay:
            expected = shared(survivors(length, max(paths, key=score)[: length - max_delay]))
        tags += decoder.push(table)
        assert tags == expected
    assert tuple(tags + decoder.close(np.zeros((3, 1)))) == max(survivors(6, tags), key=score)


def test_decoder_can_wait_without_limit():
    decoder, apart = Decoder(None), np.array([[0, -math.inf], [-math.inf, 0]])
    assert not decoder.push(np.array([[1.0, 0]]))
    assert not any(decoder.push(apart) for _ in range(20_000))
    assert decoder.close(np.array([[0.0], [2]])) == [1] * 20_001


@every_stream
def test_many_streams_at_different_positions_advance_as_one_batch(case, device):
    tagger = make_tagger(case).to(device, torch.float64)
    together, alone = ([tagger.stream(max_delay=4, lag=1) for _ in range(6)] for _ in range(2))
    for turn in range(8):
        words = text(min(6, 2 * turn + 2), seed=turn)
        for found, stream, word in zip(push_all(together[: len(words)], words), alone, words, strict=False):
            expected = stream.push(word)
            assert_close(found[:4], expected[:4])
            assert found.committed == expected.committed
    assert [stream.finish() for stream in together] == [stream.finish() for stream in alone]


@pytest.mark.parametrize("case", ["pmm", "crf-window"])
def test_copies_go_their_own_ways(case):
    tagger, start = make_tagger(case).double(), text(5)
    stream = tagger.stream(lag=2)
    tags = [tag for word in start for tag in stream.push(word).committed]
    for seed in range(3):
        twin, rest = stream.copy(), text(6, seed)
        later = [tag for word in rest for tag in twin.push(word).committed] + twin.finish()
        assert tags + later == tagger.predict([start + rest])[0]
        assert_near(twin.last.smoothed, tagger.chain([start + rest]).marginals()[0, -3:])


@pytest.mark.parametrize("case", ["pmm", "crf-lstm"])
def test_a_long_float32_stream_stays_exact_and_small(case, monkeypatch):
    monkeypatch.setattr(reader, "CACHED_WORDS", 10)
    tagger, words = make_tagger(case, noise=0.2), text(2000)
    stream, probs, sizes = tagger.stream(max_delay=3, lag=2), [], []
    for count, word in enumerate(words, 1):
        probs.append(stream.push(word).probs)
        if count in (100, 2000):
            sizes.append(len(pickle.dumps(stream)) - len(pickle.dumps(tagger.state_dict())))
    assert_near(torch.stack(probs), tagger.chain([words]).filtered()[0])
    assert sizes[1] < sizes[0] + 2000


@pytest.mark.parametrize("case", ["pmm", "memm-lstm"])
def test_new_streams_follow_the_weights_and_ignore_dropout(case):
    tagger = make_tagger(case)
    changes = [
        lambda: None,
        lambda: train(tagger, *corpus(), steps=2),
        lambda: tagger.load_state_dict(make_tagger(case, noise=0.1).state_dict()),
        tagger.double,
        tagger.train,
    ]
    for change in changes:
        change()
        stream = tagger.stream()
        probs = torch.stack([stream.push(word).probs for word in text(4)])
        assert_near(probs, tagger.chain([text(4)]).filtered()[0])


@pytest.mark.parametrize(
    ("case", "scheme", "options", "message"),
    [
        ("crf-bilstm", "IOB2", {}, "bidirectional model cannot stream"),
        ("crf-window", "IOB2", {"max_delay": 1}, "at least 2"),
        ("pmm", "BIOES", {"max_delay": 0}, "at least 1"),
        ("pmm", "IOB2", {"max_delay": -1}, "max_delay must be a whole number"),
        ("pmm", "IOB2", {"lag": 1.5}, "lag must be a whole number"),
    ],
)
def test_impossible_streams_are_refused(case, scheme, options, message):
    with pytest.raises(ValueError, match=message):
        make_tagger(case, scheme).stream(**options)


def test_a_refused_push_changes_nothing():
    tagger = make_tagger("pmm")
    stream, finished = tagger.stream(), tagger.stream()
    assert finished.finish() == []
    for streams, words, message in [
        ([stream, finished], ["we", "we"], "finished"),
        ([stream, tagger.stream()], ["we", 3], "must be a string"),
        ([stream, stream], ["we", "we"], "twice"),
        ([stream], ["we", "we"], "one for each stream"),
        ([stream, make_tagger("pmm").stream()], ["we", "we"], "one tagger"),
    ]:
        with pytest.raises(ValueError, match=message):
            push_all(streams, words)
    assert_near(stream.push("Ada").probs, tagger.chain([["Ada"]]).filtered()[0, 0])
    with pytest.raises(ValueError, match="finished"):
        finished.push("Ada")
