"""The CPU kernels among threads, forks, caches and memory limits."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from pmmtorch.chain import Chain
from pmmtorch.scan import cpu

ROOT = Path(__file__).parents[2]


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def scores(seed):
    rng = torch.Generator().manual_seed(seed)
    return torch.randn(16, 64, 20, generator=rng), torch.randn(20, 20, generator=rng)


def answer(seed):
    chain = Chain(*scores(seed))
    return chain.log_prob(chain.viterbi()).tolist()


def test_several_python_threads(two_threads):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(40))) == [answer(seed) for seed in range(40)]


def test_forked_workers_after_a_parallel_call(two_threads):
    expected = [answer(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4),
        batch_size=None,
        collate_fn=answer,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert list(loader) == expected
    with multiprocessing.get_context("fork").Pool(1) as pool:  # this child keeps the parent's thread count
        assert pool.apply_async(answer, (0,)).get(60) == expected[0]


def test_threads_follow_torch(two_threads, monkeypatch):
    counts, parallel = [], cpu.job._parallel
    if parallel is None:
        pytest.skip("this build of torch has no OpenMP")
    monkeypatch.setattr(cpu.job, "_parallel", lambda *args: counts.append(args[2]) or parallel(*args))
    for threads in (2, 1):
        torch.set_num_threads(threads)
        Chain(*scores(0)).viterbi()
    assert counts == [2]


def test_forbidden_moves_and_confident_scores_stay_on_the_fused_kernel(monkeypatch):
    monkeypatch.setattr(cpu, "through_sweeps", None)
    emissions, transitions = scores(0)
    legal = torch.ones(21, 21, dtype=torch.bool)
    legal[2:, 1] = False  # as for I-X, which follows only B-X or itself
    chain = Chain(emissions * 6, transitions, legal=legal)
    tags = chain.sample()
    tags[:, ::2] = -100
    assert chain.log_prob(tags).isfinite().all()


def python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", f"import torch; from pmmtorch.chain import Chain\n{code}"],
        env={**os.environ, "PYTHONPATH": str(ROOT), **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


DECODE = "print(Chain(torch.eye(3)[None], torch.zeros(3, 3)).viterbi().tolist())"


def test_a_new_process_loads_compiled_kernels():
    answer(0)
    printed = python(DECODE, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in printed and "data saved" not in printed


def test_nowhere_to_write_the_cache():
    refuse = (
        "import numba.core.caching as c\n"
        "def read_only(self): raise PermissionError\n"
        "c._CacheLocator.ensure_cache_path = read_only\n"
    )
    assert python(refuse + DECODE, NUMBA_DEBUG_CACHE="1").strip() == "[[0, 1, 2]]"


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_shared_transitions_are_never_expanded():
    """[B,T,K,K] would take 1.5 GB here in float32."""
    code = """
import resource
def queries(B):
    chain = Chain(torch.randn(B, 4, 400, requires_grad=True), torch.randn(400, 400, requires_grad=True))
    chain.loss(chain.viterbi()).backward(), chain.topk(2), chain.sample()
    for query in (chain.marginals, chain.filtered, chain.entropy, lambda: chain.kl(chain)):
        query().square().sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
print(-queries(1) + queries(600))
"""
    assert int(python(code)) < 380
