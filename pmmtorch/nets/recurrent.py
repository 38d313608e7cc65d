"""Causal networks with explicit state, so that a stream runs the same code as a batch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pmmtorch.nets.layers import State, take


class Recurrent(nn.Module):
    """One LSTM layer: inputs `[B,T,input_size]` and a state to outputs `[B,T,hidden_size]` and a state."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.lstm = nn.LSTM(input_size, hidden_size, batch_first=True)

    def forward(self, inputs: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        lstm = self.lstm
        if state is None:
            state = (inputs.new_zeros(len(inputs), self.hidden_size),) * 2
        if inputs.numel() == 0:
            return inputs.new_zeros(*inputs.shape[:2], self.hidden_size), state
        if inputs.shape[1] == 1:  # A tenth of the fused layer's fixed cost.
            state = torch.lstm_cell(inputs.squeeze(1), state, *lstm._flat_weights)
            return state[0].unsqueeze(1), state
        outputs, (hidden, cell) = lstm(inputs, (state[0][None], state[1][None]))
        return outputs, (hidden[0], cell[0])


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
            inputs = take(inputs, (~live).to(torch.uint8).argsort(dim=1, stable=True))
        memory: State = ()
        if self.summary is not None:
            inputs, memory = self.summary(inputs, state and state[1:])
        first = inputs.new_zeros(len(inputs), self.output_size) if state is None else state[0]
        contexts = torch.cat([first.unsqueeze(1), inputs], 1)
        if live is None:
            return contexts[:, :-1], (contexts[:, -1], *memory)
        last = take(contexts, live.sum(1, keepdim=True))[:, 0]
        return take(contexts, live.cumsum(1) - live.long()), (last, *memory)
