"""Which of a tagger's weights learn at which rate."""

from typing import Any

from pmmtorch.nets import WordModel
from pmmtorch.nets.layers import Table
from pmmtorch.nets.transformer import PretrainedEncoder


def parameter_groups(tagger: Any) -> list[dict[str, Any]]:
    """See `Tagger.parameter_groups`."""
    head, encoder, weights = tagger.head, tagger.encoder, list(tagger.parameters())
    if isinstance(encoder, PretrainedEncoder):
        tuned = [weight for weight in encoder.parameters() if weight.requires_grad]
        return [{"params": list(head.parameters())}, {"params": tuned, "lr": encoder.learning_rate}]
    if not isinstance(words := getattr(head, "observation_model", None), WordModel):
        return [{"params": weights}]
    # Log-probabilities have far to go, and decay would pull them towards a uniform law.
    tables = {part.weight for part in head.modules() if isinstance(part, Table) and part.weight.dim() > 1}
    tables |= {
        words.classes.base.weight,
        *(w for name, w in head.named_parameters() if name.endswith("bias")),
    }
    groups = [
        {"params": [weight for weight in weights if weight not in tables], "decay_scale": 3.0},
        {"params": [weight for weight in weights if weight in tables], "lr_scale": 4.0, "decay_scale": 0.0},
    ]
    return [group for group in groups if group["params"]]
