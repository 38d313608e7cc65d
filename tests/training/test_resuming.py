import csv
import json
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from long_runs import Killed, ctrl_c, during_batch, kill, result, start

from pmmtorch.cli import main
from pmmtorch.data import load_sample
from pmmtorch.evaluation import report
from pmmtorch.training.loop import Training

SMALL = ["data.sentences=40", "trainer.batch_size=10", "trainer.max_epochs=3"]  # 5 batches an epoch
TRAIN = ["train", "head=pmm", "objective=hybrid", *SMALL]
OFTEN = "trainer.checkpoint_seconds=0"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    main([*TRAIN, f"output_dir={output}"])
    return output


def failure(capsys, status, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == status
    return capsys.readouterr().err.splitlines()[-1]


def interrupt(capsys, batch, *arguments):
    with during_batch(batch, ctrl_c):
        return failure(capsys, 130, *arguments)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_ctrl_c_says_how_to_resume_and_no_step_is_repeated(unbroken, capsys):
    message = interrupt(capsys, 7, *TRAIN)
    assert message.startswith("interrupted. To resume, repeat the command")
    addition = shlex.split(message)[-1]
    with during_batch(15 - 7 + 1, kill):
        main([*TRAIN, addition])
    assert "Resuming in epoch 2, after step 7" in capsys.readouterr().err
    assert result(addition.removeprefix("output_dir=")) == result(unbroken)


def test_a_run_survives_a_stop_at_every_kind_of_place(unbroken, capsys):
    command = [*TRAIN, "output_dir=a"]
    interrupt(capsys, 4, *command)  # before an epoch's last batch
    with during_batch(1, lambda: signal.raise_signal(signal.SIGTERM)):  # between two epochs
        failure(capsys, 130, *command)
    with during_batch(2, lambda: (ctrl_c(), ctrl_c(), kill())):  # the second does not wait
        failure(capsys, 130, *command)
    with during_batch(3, kill), pytest.raises(Killed):
        main([*command, OFTEN])
    interrupt(capsys, 8, *command)  # in the very last batch
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):  # with the model already written
        patch.setattr(report, "html", lambda results: kill())
        main(command)
    Path("a").rename("b")
    main(["train", "--config", "b/config.yaml", "output_dir=b"])
    assert result("b") == result(unbroken)


def test_kill_9_and_a_live_run_keeps_its_folder(unbroken, tmp_path, capsys):
    script = (
        "import sys, time, long_runs, pmmtorch.cli\n"
        "with long_runs.during_batch(8, lambda: (print('waiting', flush=True), time.sleep(600))):\n"
        "    pmmtorch.cli.main(sys.argv[1:])"
    )
    command = [*TRAIN, f"output_dir={tmp_path}"]
    with start("-c", script, *command, OFTEN, cwd=Path(__file__).parent) as process:
        try:
            assert "waiting\n" in process.stdout
            before = files(tmp_path)
            assert "still going" in failure(capsys, 1, *command)
            assert files(tmp_path) == before
        finally:
            process.kill()
    main(command)
    assert "after step 7" in capsys.readouterr().err
    assert result(tmp_path) == result(unbroken)


@pytest.mark.parametrize(
    "options",
    [
        "head=crf trainer.precision=bf16-mixed trainer.accumulate_grad_batches=2",
        "head=memm trainer.max_steps=12",
        "head=hmm trainer.learning_rate=0.5 trainer.patience=1 trainer.max_epochs=20",
    ],
)
def test_other_ways_to_train_resume_exactly(options, capsys):
    command = ["train", *SMALL, "data.task=pos", *options.split()]
    main([*command, "output_dir=a"])
    interrupt(capsys, 5, *command, "output_dir=b")
    interrupt(capsys, 1, *command, "output_dir=b")
    main([*command, "output_dir=b"])
    assert "Resuming in epoch 2" in capsys.readouterr().err
    assert result("a") == result("b")
    assert len(result("a")["metrics.json"]["history"]) < 20


def test_distillation_resumes_with_the_same_teacher_only(unbroken, capsys):
    Path("teacher").symlink_to(unbroken / "model")
    command = ["distill", "teacher=teacher", "data=sample", "head=hmm", *SMALL]
    main([*command, "output_dir=a"])
    interrupt(capsys, 7, *command, "output_dir=b")
    Path("teacher").rename("kept")
    Path("teacher").symlink_to("a/model")
    assert "has changed" in failure(capsys, 1, *command, "output_dir=b")
    Path("kept").replace("teacher")
    main([*command, "output_dir=b"])
    assert result("a") == result("b")


@pytest.mark.parametrize(
    "job", ["compare heads=[causal_crf,hmm] objectives=[discriminative]", "train -m head=hmm seed=0,1"]
)
def test_comparisons_and_sweeps_keep_their_finished_runs(job, capsys):
    command = [*job.split(), *SMALL, "trainer.max_epochs=1"]
    main([*command, "output_dir=a"])
    interrupt(capsys, 2, *command, "output_dir=b")
    interrupt(capsys, 3 + 2, *command, "output_dir=b")
    with during_batch(3 + 1, kill):
        main([*command, "output_dir=b"] if "-m" in command else ["compare", "--config", "b/config.yaml"])
    assert result("a") == result("b")
    if "-m" in command:  # A finished comparison may be repeated, and may grow.
        assert "finished" in failure(capsys, 1, *command, "output_dir=b")


def test_only_the_same_run_may_take_an_unfinished_folder(capsys):
    sentences, tags = load_sample(sentences=40).lists("train")
    rows = ["".join(map("{} {}\n".format, *pair)) for pair in zip(sentences, tags, strict=True)]
    Path("my.conll").write_text("\n".join(rows))
    command = ["train", "head=hmm", "data=my.conll", "trainer.batch_size=8", "output_dir=a"]
    interrupt(capsys, 2, *command)
    before = files("a")
    assert "seed is 0 there, and 1 here" in failure(capsys, 1, *command, "seed=1")
    assert "trainer.max_steps" in failure(capsys, 1, *command, "trainer.max_steps=9")
    assert "already holds" in failure(capsys, 1, *command, "-m", "seed=0,1")
    Path("my.conll").write_text("\n".join(rows[1:]))
    assert "data that has changed" in failure(capsys, 1, *command)
    assert files("a") == before


def test_a_checkpoint_is_checked_and_runs_no_code(unbroken, capsys):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("trapped"),)

    command, path = [*TRAIN, "output_dir=a"], Path("a/checkpoint.pt")
    interrupt(capsys, 2, *command)
    content, checkpoint = path.read_bytes(), torch.load(path, weights_only=True)
    assert checkpoint["format_version"] == 1
    for change, message in [({"format_version": 2}, "newer"), ({"extra": Trap()}, "damaged")]:
        torch.save(checkpoint | change, path)
        assert message in failure(capsys, 1, *command)
    assert not Path("trapped").exists()
    path.write_bytes(content[: len(content) // 2])
    assert "delete it" in failure(capsys, 1, *command)
    path.unlink()
    main(command)
    assert result("a") == result(unbroken)


def test_a_checkpoint_of_format_1_still_resumes(capsys):
    shutil.copytree(Path(__file__).with_name("format1"), "a")
    config = Path("a/config.yaml")
    config.write_text(config.read_text().replace("  num_nodes: 1\n", ""))  # as if that option came later
    main(["train", "--config", str(config)])
    assert "Resuming in epoch 2, after step 3" in capsys.readouterr().err
    assert [row["epoch"] for row in result("a")["metrics.json"]["history"]] == [1, 2, 3]


def test_a_full_disk_leaves_the_last_checkpoint_whole(capsys, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    interrupt(capsys, 2, *TRAIN, "output_dir=a")
    before = Path("a/checkpoint.pt").read_bytes()
    with during_batch(2, lambda: (monkeypatch.setattr("os.fsync", full), ctrl_c())):
        assert "checkpoint.pt: No space left" in failure(capsys, 1, *TRAIN, "output_dir=a")
    assert Path("a/checkpoint.pt").read_bytes() == before


def test_mixed_precision_autocasts_the_steps_and_every_head_still_learns(monkeypatch):
    step, autocast = Training.training_step, set()

    def training_step(self, batch, index):
        autocast.add(torch.is_autocast_enabled("cpu"))
        return step(self, batch, index)

    monkeypatch.setattr(Training, "training_step", training_step)
    main(["compare", *SMALL, "trainer.max_epochs=2", "trainer.precision=bf16-mixed", "output_dir=a"])
    histories = [
        row["history"] for row in json.loads(Path("a/results.json").read_text())["runs"] if "history" in row
    ]
    assert autocast == {True} and len(histories) == 9
    assert all(second["loss"] < first["loss"] for first, second in histories)


def test_loggers_come_from_yaml_and_go_on_after_a_resume(unbroken, capsys):
    Path("my.yaml").write_text(
        "trainer:\n  log_every_n_steps: 4\n  logger:\n    - csv\n"
        "    - {_target_: pytorch_lightning.loggers.CSVLogger, save_dir: my logs, name: mine}\n"
    )
    command = [*TRAIN, "--config", "my.yaml", "output_dir=a"]
    interrupt(capsys, 7, *command)
    main(command)
    for folder in ("a/lightning_logs", "my logs/mine"):
        tables = [path.read_text().splitlines() for path in sorted(Path(folder).glob("*/metrics.csv"))]
        rows = [row for table in tables for row in csv.DictReader(table)]
        assert [int(row["step"]) for row in rows if row["batch_loss"]] == [4, 8, 12]
        history = result(unbroken)["metrics.json"]["history"]
        assert [float(row["loss"]) for row in rows if row["loss"]] == [row["loss"] for row in history]
        assert "hybrid" in Path(folder, "version_0/hparams.yaml").read_text()


@pytest.mark.parametrize(
    "options",
    ["data.sentences=100 train_size=10 data.unlabelled=rest self_training=1", "data=a.npy num_tags=2"],
)
def test_runs_with_few_labels_resume_exactly(options, capsys):
    np.save("a.npy", np.random.default_rng(0).normal(size=(4000, 2)))
    quick = "head=hmm objective=generative trainer.max_epochs=2 trainer.batch_size=8"
    command = ["train", *quick.split(), *options.split()]
    main([*command, "output_dir=a"])
    interrupt(capsys, 1, *command, "output_dir=b")
    interrupt(capsys, 10, *command, "output_dir=b")
    main([*command, "output_dir=b"])
    assert "Resuming in epoch" in capsys.readouterr().err
    assert result("a") == result("b")
