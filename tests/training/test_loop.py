import io

import pytest
import torch

from pmmtorch import Tagger
from pmmtorch.training import loop
from pmmtorch.training.progress import Progress
from pmmtorch.training.recipe import Recipe
from pmmtorch.training.settings import Settings


def training(model, loss, dev_score, **options):
    recipe = Recipe.from_config(Settings("train").resolve()["trainer"] | {"max_epochs": 20} | options)
    return loop.Training(model, loss, dev_score, recipe, loop.Batches([1] * 4, torch.tensor, 2, seed=0))


@pytest.mark.parametrize(
    ("scores", "best"),
    [([0.2, 0.6, 0.5, 0.4], 2), ([0.2, 0.6, 0.6, 0.6], 4), ([0, 0, 0, 0, 0.3, 0.2, 0.1], 5)],
    ids=["falls", "ties", "slow start"],
)
def test_training_stops_early_and_keeps_the_best_epoch(scores, best):
    model, weights = torch.nn.Linear(1, 1), []

    def dev_score():
        weights.append(model.weight.item())
        return [0, *scores][len(weights) - 1]  # the first call only warms up

    run = training(model, lambda batch: model.weight.sum(), dev_score, patience=2)
    loop.fit(run, "toy", "score")
    assert [row["dev_score"] for row in run.history] == scores
    assert len(set(weights)) == 1 + len(scores)
    assert (run.best_epoch, model.weight.item()) == (best, weights[best])


def test_a_nan_loss_stops_training_before_it_reaches_the_weights():
    model, factors = torch.nn.Linear(1, 1), iter([1, 1, 1, 1, float("nan")])
    with pytest.raises(FloatingPointError, match="epoch 2"):
        loop.fit(
            training(model, lambda batch: model.weight.sum() * next(factors), lambda: 0.5), "toy", "score"
        )
    assert model.weight.isfinite().all()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_gradients_are_clipped(precision):
    model, seen = torch.nn.Linear(1, 1, bias=False), []
    run = training(
        model, lambda batch: 50 * model.weight.sum(), lambda: 0.5, max_epochs=1, precision=precision
    )
    run.on_train_batch_end = lambda *_: seen.append(model.weight.grad.item())
    loop.fit(run, "toy", "score")
    assert seen == pytest.approx([1, 1])


@pytest.mark.parametrize(("steps", "decay"), [(500, 0.3), (25, 1.5), (2, 3.0)])
def test_a_word_models_tables_learn_faster_and_only_its_networks_decay(steps, decay):
    tagger = Tagger.build([["a", "b"]], [["X", "Y"]], "pmm")
    recipe = Recipe.from_config(Settings("train").resolve()["trainer"])
    groups = [recipe.with_rates(group, steps) for group in tagger.parameter_groups()]
    rates = {weight: (group["lr"], group["weight_decay"]) for group in groups for weight in group["params"]}
    assert sum(len(group["params"]) for group in groups) == len(rates) == len(list(tagger.parameters()))
    assert rates[tagger.word_model.classes.base.weight] == pytest.approx((0.02, 0))
    assert rates[tagger.head.past.summary.lstm.weight] == pytest.approx((0.005, decay))


def test_a_terminal_gets_a_bar_with_the_latest_score(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    model, screen = torch.nn.Linear(1, 1), Terminal()
    run = training(model, lambda batch: model.weight.sum(), lambda: 0.25, max_epochs=2)
    monkeypatch.setenv("COLUMNS", "100")
    progress = Progress("[toy]", "dev f1", run.history, screen)
    loop.make_trainer(run.recipe, max_epochs=2, callbacks=[progress]).fit(run)
    assert all(part in screen.getvalue() for part in ("[toy]", "━", "epoch 2", "dev f1 0.2500"))
