"""Heads among the rest of PyTorch and its neighbours."""

import pytest
import torch
from head_cases import CASES, IOB2, make_head, make_inputs, shake
from torch import nn
from torch.testing import assert_close

import pmmtorch
from pmmtorch.nets.recurrent import Recurrent


def make_batch(head, batch, length):
    device = next(head.parameters()).device
    mask = torch.arange(length, device=device) < torch.randint(1, length + 1, (batch, 1), device=device)
    return make_inputs(head, batch, length) | {
        "mask": mask,
        "tags": torch.randint(2, mask.shape, device=device),
    }


def loss_and_gradients(head, loss, batch):
    value = loss(**batch)
    return value, *torch.autograd.grad(value, list(head.parameters()))


@pytest.mark.parametrize("case", CASES)
def test_autocast_and_half_precision_weights(case, device):
    head = make_head(case, device, dtype=torch.float32)
    batch = make_batch(head, 3, 9)
    expected = head.loss(**batch)
    with torch.autocast(device.type, torch.bfloat16):
        loss = head.loss(**batch)
    loss.backward()
    assert_close(loss, expected, rtol=0.05, atol=0)
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
    halved = {name: value.bfloat16() if value.is_floating_point() else value for name, value in batch.items()}
    assert_close(head.bfloat16().loss(**halved), expected, rtol=0.05, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_inference_mode_then_training(case, device):
    head = make_head(case, device)
    batch = make_batch(head, 2, 4)
    with torch.inference_mode():
        expected = head.loss(**batch)
    loss = head.loss(**batch)
    loss.backward()
    assert_close(loss, expected)


@pytest.mark.parametrize(
    ("case", "backend"),
    [(case, "aot_eager") for case in ("memm", "hmm", "pmc", "pmm")] + [("crf-scores", "inductor")],
)
def test_one_compiled_graph_serves_every_shape(case, backend, device):
    torch.compiler.reset()
    head = make_head(case, device)
    compiled = torch.compile(head.loss, fullgraph=True, dynamic=True, backend=backend)
    for number, shape in enumerate([(7, 11), (2, 13), (9, 4)]):
        batch = make_batch(head, *shape)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = loss_and_gradients(head, compiled, batch)
        assert_close(found, loss_and_gradients(head, head.loss, batch))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("case", CASES)
def test_a_training_step_never_waits_for_the_host(case):
    head = make_head(case, "cuda", dtype=torch.float32)
    batch = make_batch(head, 4, 9)
    expected = loss_and_gradients(head, head.loss, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = loss_and_gradients(head, head.loss, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(found, expected)


def test_the_recurrent_layer_is_an_lstm(device):
    ours, peer = Recurrent(3, 4).to(device).double(), nn.LSTM(3, 4, batch_first=True).to(device).double()
    ours.lstm.weight.data = nn.utils.parameters_to_vector(peer.parameters()).detach()
    inputs = torch.randn(2, 5, 3, dtype=torch.float64, device=device)
    assert_close(ours(inputs)[0], peer(inputs)[0])


class Loss(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, **batch):
        return self.head.loss(reduction="mean", **batch)


def compare_with_one_process(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for case in CASES:
        head = make_head(case, "cpu")
        batch = make_batch(head, 4, 5)
        _, *expected = loss_and_gradients(head, Loss(head), batch)
        model = nn.parallel.DistributedDataParallel(Loss(head))
        for _ in range(2):  # DDP reports an unused parameter at the second step.
            model.zero_grad()
            model(**{name: value[rank::2] for name, value in batch.items()}).backward()
        assert_close([parameter.grad for parameter in head.parameters()], expected)
    torch.distributed.destroy_process_group()


def test_two_processes_get_the_gradient_of_the_whole_batch(tmp_path):
    torch.multiprocessing.spawn(compare_with_one_process, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize("kind", ["CRF", "MEMM", "HMM", "PMC", "PMM"])
def test_head_in_a_transformers_model_loaded_from_an_encoder_checkpoint(kind, tmp_path):
    transformers = pytest.importorskip("transformers")

    class BertTagger(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = transformers.BertModel(config)
            self.head = getattr(pmmtorch, kind)(config.hidden_size, IOB2)
            self.post_init()

        def forward(self, ids):
            return self.head(self.bert(ids).last_hidden_state)

    sizes = {
        "vocab_size": 9,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "encoder")
    torch.use_deterministic_algorithms(True)  # Fills uninitialised memory with NaN.
    try:
        model = BertTagger.from_pretrained(tmp_path / "encoder")
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(parameter.abs().max() < 1 for parameter in model.head.parameters())
    ids = torch.tensor([[1, 2, 3]])
    assert (model(ids).marginals()[0, 0] > 0).tolist() == [True, True, False]
    assert model(ids).pair_marginals()[0, 1].eq(0).nonzero().tolist() == [[0, 2], [2, 0], [2, 1], [2, 2]]

    shake(model.head)
    model.save_pretrained(tmp_path / "whole")
    assert_close(BertTagger.from_pretrained(tmp_path / "whole")(ids).marginals(), model(ids).marginals())


def test_a_head_built_without_memory_keeps_its_constraints(device):
    with torch.device("meta"):
        head = pmmtorch.CRF(None, IOB2)
    head.to_empty(device=device).load_state_dict(pmmtorch.CRF(None, IOB2).state_dict())
    assert head(torch.zeros(1, 1, 3, device=device)).marginals().tolist() == [[[0.5, 0.5, 0]]]


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_from_pytorch_crf_gives_its_losses_and_paths(reduction, device):
    torch.manual_seed(0)
    peer = shake(pytest.importorskip("torchcrf").CRF(3, batch_first=True), 1).to(device)
    head = pmmtorch.CRF.from_pytorch_crf(peer.state_dict(), labels=IOB2)
    scores, mask, _ = make_batch(head, 6, 9).values()
    tags = torch.randint(3, mask.shape, device=device)
    assert_close(head.loss(scores, tags, mask, reduction=reduction), -peer(scores, tags, mask, reduction))
    paths = head(scores, mask).viterbi()
    assert [path[live].tolist() for path, live in zip(paths, mask, strict=True)] == peer.decode(scores, mask)


def test_from_pytorch_crf_names_what_is_missing():
    with pytest.raises(ValueError, match="start_transitions"):
        pmmtorch.CRF.from_pytorch_crf({"crf.transitions": torch.zeros(2, 2)})


def test_ready_scores_reach_the_chain_untouched(device):
    head = make_head("crf-scores", device)
    scores = make_inputs(head, 2, 3)["features"]
    assert head(scores).emissions is scores
