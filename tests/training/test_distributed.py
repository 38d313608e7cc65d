"""DDP with two CPU processes: as two devices of one machine, and as two machines that share no folder."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from long_runs import finish, result, start
from seqeval.metrics import f1_score

from pmmtorch import Tagger
from pmmtorch.cli import main
from pmmtorch.data import load_sample

SMALL = ["data.sentences=40", "trainer.batch_size=10", "trainer.max_epochs=3"]  # 5 batches an epoch
PMM = ["train", "head=pmm", "objective=hybrid", *SMALL]
WITHOUT_DROPOUT = [*PMM, "head.dropout=0"]


def write_conll(path, sentences, tags):
    path.write_text(
        "\n".join("".join(map("{} {}\n".format, *pair)) for pair in zip(sentences, tags, strict=True))
    )


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    root = tmp_path_factory.mktemp("nodes")
    corpus = load_sample(sentences=40)
    dev = [rows[:3] for rows in corpus.lists("dev")]
    write_conll(root / "train.conll", *corpus.lists("train"))
    write_conll(root / "dev.conll", *dev)
    files = [
        f"data.train={root}/train.conll",
        *(f"data.{split}={root}/dev.conll" for split in ("dev", "test")),
    ]
    jobs = {  # The trouble befalls the second machine alone.
        "three": (["train", "head=pmm", *files, "trainer.max_epochs=1", "output_dir=three"], None),
        "unbroken": ([*PMM, "output_dir=unbroken"], None),
        "stopped": ([*PMM, "output_dir=resumed"], "ctrl-c"),
        "resumed": ([*PMM, "output_dir=resumed"], None),
        "refused": ([*PMM, "output_dir=resumed"], None),
        "diverged": ([*PMM, "output_dir=diverged"], "nan"),
        "plain": ([*WITHOUT_DROPOUT, "trainer.logger=csv", "output_dir=plain"], None),
    }
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in jobs]
    plan = {
        name: (job, port, trouble) for (name, (job, trouble)), port in zip(jobs.items(), ports, strict=True)
    }
    script, processes = Path(__file__).with_name("one_node.py"), []
    for rank in "01":
        (root / rank).mkdir()
        processes.append(
            start(script, json.dumps(plan), root / f"{rank}.json", cwd=root / rank, NODE_RANK=rank)
        )
    printed = finish(*processes)
    notes = [json.loads((root / f"{rank}.json").read_text()) for rank in "01"]
    return SimpleNamespace(first=root / "0", second=root / "1", notes=notes, printed=printed, dev=dev)


def statuses(nodes, job):
    return [notes[job]["status"] for notes in nodes.notes]


def test_three_sentences_on_two_ranks_are_each_scored_once(nodes):
    sentences, gold = nodes.dev
    texts = list(map(" ".join, sentences))
    first, second = (notes["three"]["tagged"] for notes in nodes.notes)
    assert first == [texts[::2]] * 2 + [texts] * 2  # the warm-up and the epoch; then the final dev and test
    assert second == [texts[1:2]] * 2

    predicted = Tagger.load(nodes.first / "three" / "model").predict(sentences)
    pooled, by_rank = f1_score(gold, predicted), [f1_score(gold[r::2], predicted[r::2]) for r in (0, 1)]
    assert pooled != pytest.approx(sum(by_rank) / 2)
    assert result(nodes.first / "three")["metrics.json"]["history"][0]["dev_score"] == pytest.approx(pooled)


def test_only_rank_0_writes_and_reports(nodes):
    assert (nodes.first / "plain/lightning_logs/version_0/metrics.csv").exists()
    assert not any(nodes.second.iterdir())
    assert "Report: " in nodes.printed[0] and "dev f1" in nodes.printed[0]
    assert "Report: " not in nodes.printed[1] and "dev f1" not in nodes.printed[1]


def test_a_signal_to_one_rank_stops_both_and_they_resume_exactly(nodes):
    assert statuses(nodes, "stopped") == [130, 130]
    assert "Resuming in epoch 2, after step 4" in nodes.printed[0]
    assert result(nodes.first / "resumed") == result(nodes.first / "unbroken")


def test_a_failure_on_one_rank_ends_both_with_its_message(nodes):
    assert statuses(nodes, "refused") == statuses(nodes, "diverged") == [1, 1]
    for printed in nodes.printed:
        assert "already holds a run" in printed and "became NaN" in printed and "Traceback" not in printed


def test_two_ranks_learn_what_one_does_from_two_batches_a_step(nodes, tmp_path):
    main([*WITHOUT_DROPOUT, "trainer.accumulate_grad_batches=2", f"output_dir={tmp_path}"])
    outputs = (tmp_path, nodes.first / "plain")
    alone, together = ([row["loss"] for row in result(path)["metrics.json"]["history"]] for path in outputs)
    assert together == pytest.approx(alone, rel=1e-5)
    torch.testing.assert_close(
        *(Tagger.load(path / "model").state_dict() for path in outputs), atol=1e-4, rtol=0
    )


def test_every_head_trains_on_two_devices(tmp_path):
    command = ["-m", "pmmtorch", "compare", *SMALL, "trainer.max_epochs=2", "trainer.devices=2"]
    [printed] = finish(start(*command, cwd=tmp_path))
    [output] = (tmp_path / "runs").iterdir()
    rows = [row for row in result(output)["results.json"]["runs"] if "history" in row]
    assert len(rows) == 9
    assert all(row["history"][1]["loss"] < row["history"][0]["loss"] for row in rows)
    assert printed.count("Report: ") == 1 and printed.count("epoch 2") == 9
