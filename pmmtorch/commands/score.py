"""The `score` and `evaluate` commands."""

import json
from argparse import Namespace

from pmmtorch.commands.shared import chosen_columns, load_tagger
from pmmtorch.evaluation import files
from pmmtorch.evaluation.scores import as_text


def run(arguments: Namespace) -> None:
    columns = chosen_columns(arguments)
    if arguments.command == "evaluate":
        scores, scheme = files.evaluate(load_tagger(arguments), arguments.gold, columns, arguments.scheme)
    elif arguments.predicted is None:
        scores, scheme = files.score_file(
            arguments.gold, columns, arguments.predicted_column, arguments.scheme
        )
    else:
        paths = arguments.gold, arguments.predicted
        scores, scheme = files.score_files(*paths, columns, arguments.predicted_column, arguments.scheme)
    print(json.dumps({"scheme": scheme} | scores, indent=1) if arguments.json else as_text(scores, scheme))
