"""A word model's counts survive loaders that build a model without memory."""

import pytest
import torch
from torch.testing import assert_close

import pmmtorch

SENTENCES, TAGS = [["Ada", "lived", "here"], ["Bo", "ran"]], [["N", "V", "R"], ["N", "V"]]
WORDS = pmmtorch.nets.WordModel.fit(SENTENCES, TAGS)


def make_head():
    return pmmtorch.PMM(8, ["N", "R", "V"], observation_model=WORDS, hidden_size=4)


def test_counts_inside_a_transformers_model(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.GPT2PreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.transformer, self.head = transformers.GPT2Model(config), make_head()
            self.post_init()

    def score(model):
        observations, mask = WORDS.encode(SENTENCES)
        return model.head(torch.ones(2, 3, 8, dtype=model.dtype), mask, observations).log_partition()

    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, n_positions=4)
    transformers.GPT2Model(config).save_pretrained(tmp_path / "encoder")
    model = Model.from_pretrained(tmp_path / "encoder")
    assert (score(model) < 0).all()
    counted = model.head.observation_model
    assert_close(dict(counted.named_buffers()), dict(make_head().observation_model.named_buffers()))

    with torch.no_grad():  # What was learned or counted since must not be counted over.
        counted.classes.base.weight.normal_()
        counted.counts.mul_(3)
    model.save_pretrained(tmp_path / "whole")
    assert_close(score(Model.from_pretrained(tmp_path / "whole").double()).float(), score(model))


def test_counts_of_a_head_built_on_the_meta_device():
    with torch.device("meta"):
        head = make_head()
    saved = {name: 2 * tensor for name, tensor in make_head().state_dict().items()}
    head.to_empty(device="cpu").load_state_dict(saved)
    assert_close(head.state_dict(), saved)
