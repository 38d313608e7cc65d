"""Causal networks with explicit state, so that a stream runs the same code as a batch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pmmtorch.nets.layers import State, Table, take, without_autocast


def _unpack(flat: Tensor, input_size: int, hidden_size: int) -> list[Tensor]:
    """The two weights and two biases of `nn.LSTM`, as views of one vector in the order that cuDNN wants."""
    gates = 4 * hidden_size
    reads, recurs, *biases = flat.split_with_sizes([gates * input_size, gates * hidden_size, gates, gates])
    return [reads.view(gates, input_size), recurs.view(gates, hidden_size), *biases]


def _lstm(tensors: list[Tensor]) -> list[Tensor]:
    """Inputs, hidden state, cell state and weights to outputs, hidden state and cell state."""
    inputs, hidden, cell, flat = tensors
    weights = _unpack(flat, inputs.shape[2], hidden.shape[1])
    state, training = (hidden[None], cell[None]), torch.is_grad_enabled()
    outputs, hidden, cell = torch.lstm(inputs, state, weights, True, 1, 0.0, training, False, True)
    return [outputs, hidden[0], cell[0]]


def _onnx_lstm(tensors: list[Tensor]) -> list[Tensor]:
    """`_lstm` as ONNX's own operator. The exporter's translation declares the length to be the example's."""
    inputs, hidden, cell, flat = tensors
    (batch, length, width), size = inputs.shape, hidden.shape[1]
    # ONNX orders the gates as input, output, forget, cell.
    reads, recurs, *biases = (
        torch.cat([weight.split(size)[gate] for gate in (0, 3, 1, 2)])[None]
        for weight in _unpack(flat, width, size)
    )
    outputs, hidden, cell = torch.onnx.ops.symbolic_multi_out(
        "LSTM",
        [inputs.transpose(0, 1), reads, recurs, torch.cat(biases, 1), None, hidden[None], cell[None]],
        {"hidden_size": size},
        dtypes=[inputs.dtype] * 3,
        shapes=[(length, 1, batch, size), (1, batch, size), (1, batch, size)],
    )
    return [outputs[:, 0].transpose(0, 1), hidden[0], cell[0]]


# torch.compile would unroll an LSTM, and so compile it again for every length. It sees these two operators.
@torch.library.custom_op("pmmtorch::lstm", mutates_args=())
def _opaque_lstm(tensors: list[Tensor]) -> list[Tensor]:
    return [result.clone(memory_format=torch.contiguous_format) for result in _lstm(tensors)]


@torch.library.custom_op("pmmtorch::lstm_backward", mutates_args=())
def _opaque_lstm_backward(tensors: list[Tensor], grads: list[Tensor]) -> list[Tensor]:
    with torch.inference_mode(False), torch.enable_grad():  # An operator runs with autograd switched off.
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        found = torch.autograd.grad(_lstm(leaves), leaves, grads)
    return [grad.clone(memory_format=torch.contiguous_format) for grad in found]


def _lstm_shapes(tensors: list[Tensor]) -> list[Tensor]:
    inputs, hidden = tensors[:2]
    return [
        hidden.new_empty(size) for size in ((*inputs.shape[:2], hidden.shape[1]), hidden.shape, hidden.shape)
    ]


_opaque_lstm.register_fake(_lstm_shapes)
_opaque_lstm_backward.register_fake(lambda tensors, grads: [t.new_empty(t.shape) for t in tensors])
_opaque_lstm.register_autograd(
    lambda ctx, grads: _opaque_lstm_backward(list(ctx.saved_tensors), grads),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0]),
)


class Recurrent(nn.Module):
    """One LSTM layer: inputs `[B,T,input_size]` and a state to outputs `[B,T,hidden_size]` and a state.

    It runs in the precision of its weights, also under autocast.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        self.lstm = Table(4 * hidden_size * (input_size + hidden_size + 2))  # torch.compile refuses nn.LSTM.
        nn.init.uniform_(self.lstm.weight, -(hidden_size**-0.5), hidden_size**-0.5)

    def forward(self, inputs: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        flat = self.lstm.weight
        inputs = inputs.to(flat.dtype)
        if state is None:
            state = (inputs.new_zeros(inputs.shape[0], self.hidden_size),) * 2
        if inputs.numel() == 0:
            return inputs.new_zeros(*inputs.shape[:2], self.hidden_size), state
        with without_autocast(inputs):
            if inputs.shape[1] == 1:  # One cell costs far less than setting up the fused layer.
                weights = _unpack(flat, self.input_size, self.hidden_size)
                state = torch.lstm_cell(inputs.squeeze(1), state, *weights)
                return state[0].unsqueeze(1), state
            run = _opaque_lstm if torch.compiler.is_dynamo_compiling() else _lstm
            if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
                run = _onnx_lstm
            outputs, *after = run([inputs, *state, flat])
        return outputs, tuple(after)


class Past(nn.Module):
    """For each position, a context made of the live positions before it: the last one, or all of them.

    The context of the first live position is zero.
    """

    def __init__(self, input_size: int, hidden_size: int, remembers: bool) -> None:
        super().__init__()
        self.summary = Recurrent(input_size, hidden_size) if remembers else None
        self.output_size = hidden_size if remembers else input_size

    def forward(self, inputs: Tensor, live: Tensor | None, state: State | None) -> tuple[Tensor, State]:
        """Contexts `[B,T,output_size]`, and a state whose first tensor is the context after the last input.

        A later call can continue from that state if `live` was None.
        """
        if live is not None:
            places = torch.arange(live.shape[1], device=live.device)  # ONNX has no stable sort.
            inputs = take(inputs, places.where(live, places + live.shape[1]).argsort(dim=1))
        memory: State = ()
        if self.summary is not None:
            inputs, memory = self.summary(inputs, state and state[1:])
        first = inputs.new_zeros(inputs.shape[0], self.output_size) if state is None else state[0]
        contexts = torch.cat([first.unsqueeze(1), inputs], 1)
        if live is None:
            return contexts[:, :-1], (contexts[:, -1], *memory)
        last = take(contexts, live.sum(1, keepdim=True))[:, 0]
        return take(contexts, live.cumsum(1) - live.long()), (last, *memory)
