"""One of two machines in test_distributed.py. It does each job in turn, and notes what it saw."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from long_runs import ctrl_c, during_batch

from pmmtorch import Tagger
from pmmtorch.cli import main


def observe(arguments, port, trouble):
    seen = {"status": 0, "tagged": [], "losses": 0}
    predict, loss = Tagger.predict, Tagger.loss

    def noted_predict(self, sentences):
        seen["tagged"].append(list(map(" ".join, sentences)))
        return predict(self, sentences)

    def noted_loss(self, batch, **options):
        seen["losses"] += 1
        return loss(self, batch, **options) * (
            float("nan") if trouble == "nan" and seen["losses"] == 3 else 1
        )

    os.environ["MASTER_PORT"] = str(port)
    with (
        patch.multiple(Tagger, predict=noted_predict, loss=noted_loss),
        during_batch(4, ctrl_c) if trouble == "ctrl-c" else nullcontext(),
    ):
        try:
            main([*arguments, "trainer.num_nodes=2"])
        except SystemExit as stop:
            seen["status"] = stop.code
    return seen


if __name__ == "__main__":
    is_second = os.environ["NODE_RANK"] == "1"
    notes = {
        name: observe(arguments, port, trouble if is_second else None)
        for name, (arguments, port, trouble) in json.loads(sys.argv[1]).items()
    }
    Path(sys.argv[2]).write_text(json.dumps(notes))
