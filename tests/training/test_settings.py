import pytest

from pmmtorch.training.recipe import Recipe
from pmmtorch.training.settings import SHIPPED, Settings


def resolve(*overrides, **options):
    return Settings("train", overrides, **options).resolve()


def test_each_head_brings_an_encoder_that_the_user_can_override():
    encoders = {head: resolve(f"head={head}")["encoder"]["name"] for head in ("crf", "memm", "pmm")}
    assert encoders == {"crf": "bilstm", "memm": "lstm", "pmm": "none"}
    assert resolve("head=memm", "encoder=window")["encoder"]["name"] == "window"


@pytest.mark.parametrize(
    "path", sorted({*SHIPPED.glob("*/*.yaml")} - {*SHIPPED.glob("experiment/*")}), ids=lambda path: path.stem
)
def test_every_shipped_choice_composes(path):
    required = {"hub": ["data.path=a"], "pretrained": ["encoder.model=a"]}
    required |= {name: ["data.train=a"] for name in ("files", "text", "vectors")}
    more = required.get(path.stem, [])
    config = resolve(f"{path.parent.name}={path.stem}", *more)
    assert path.stem.endswith(config[path.parent.name]["name"]) or config["head"].keys() & {
        "num_latent",
        "max_duration",
        "transitions",
    }
    Recipe.from_config(config["trainer"])


@pytest.mark.parametrize(
    "path", ["lr=0.1/a (1).conll", "données/été.txt", "a,b", "it's [x]", "007", r"C:\my data\a.conll"]
)
def test_a_path_needs_no_quotes(path):
    config = resolve(f"data.train={path}", f"output_dir={path}")
    assert config["data"]["train"] == config["output_dir"] == path
    assert resolve(f"data={path}.conll")["data"]["train"] == f"{path}.conll"


@pytest.mark.parametrize(
    "text",
    [
        "head: pmm\nobjective: hybrid\ngenerative_weight: 0.5\ntrainer:\n  max_epochs: 3\n",
        "head: {name: pmm}\nobjective: {name: hybrid, weight: 0.5}\ntrainer.max_epochs: 3\n",
        "defaults:\n  - train\n  - override head: pmm\n  - override objective: hybrid\n  - _self_\n"
        "generative_weight: 0.5\ntrainer:\n  max_epochs: 3\n",
    ],
)
def test_a_users_own_file(tmp_path, text):
    file = tmp_path / "train.yaml"
    file.write_text(text + "seed: 4\n")
    config = resolve("seed=5", file=file, folder=tmp_path)
    assert config["head"] == resolve("head=pmm")["head"]
    assert (config["objective"]["weight"], config["trainer"]["max_epochs"], config["seed"]) == (0.5, 3, 5)

    file.write_text(text + "sede: 4\n")
    with pytest.raises(ValueError, match="unknown option 'sede'"):
        resolve(file=file)


def test_a_users_group_file_beats_the_shipped_one(tmp_path):
    (tmp_path / "encoder").mkdir()
    (tmp_path / "encoder" / "bilstm.yaml").write_text("name: bilstm\nhidden_size: 7\n")
    assert resolve(folder=tmp_path)["encoder"] == {"name": "bilstm", "hidden_size": 7}


def test_a_sweep_is_the_product_of_its_choices():
    jobs = Settings("train", ["head=hmm,pmm", "seed=range(2)", "output_dir=é (1)/${seed}"]).sweep()
    found = [(config["head"]["name"], config["output_dir"]) for config in (job.resolve() for job in jobs)]
    assert found == [("hmm", "é (1)/0"), ("hmm", "é (1)/1"), ("pmm", "é (1)/0"), ("pmm", "é (1)/1")]


def test_the_schedule_rises_then_falls_and_small_corpora_get_more_epochs():
    options = {"warmup": 0.2, "max_epochs": None, "default_epochs": 4, "min_steps": 400, "patience": 2}
    recipe = Recipe.from_config(resolve()["trainer"] | options)
    assert [recipe.rate_factor(step, 10) for step in (0, 1, 4, 9)] == pytest.approx([0.5, 1, 6 / 9, 1 / 9])
    assert [recipe.plan(steps) for steps in (1000, 50, 1)] == [(4, 2), (8, 4), (40, 20)]
    assert Recipe.from_config(resolve()["trainer"] | options | {"max_epochs": 1}).plan(1) == (1, 2)
