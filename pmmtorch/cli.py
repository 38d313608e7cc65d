"""The `pmmtorch` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pmmtorch.commands.arguments import add_commands, add_decoding
from pmmtorch.extras import MissingExtra

_JOBS = {
    "train": (
        "train one tagger, and write its model, metrics and report",
        """\
  pmmtorch train head=pmm objective=generative data=ewt_pos output_dir=runs/a
  pmmtorch train data=files data.train=a.conll data.dev=b.conll data.test=c.conll data.label_column=2
  pmmtorch train head=pmm objective=generative data=few.conll data.unlabelled=raw.txt
  pmmtorch train head=hmm objective=em data=signal.csv num_tags=3
  pmmtorch train --config my.yaml trainer.max_epochs=3
  pmmtorch train experiment=roberta data=ewt_ner
  pmmtorch train --multirun head=crf,pmm seed=0,1""",
    ),
    "compare": (
        "train several heads under several objectives, and report them side by side",
        """\
  pmmtorch compare
  pmmtorch compare data=ewt_ner output_dir=runs/b
  pmmtorch compare heads=[crf,pmm] objectives=[discriminative,hybrid] seeds=3 sizes=[100,500]""",
    ),
    "distill": (
        "fit a causal PMM to a trained tagger's posterior, and report the KL that is left",
        """\
  pmmtorch distill teacher=runs/a/model data=ewt_pos output_dir=runs/c
  pmmtorch distill teacher=runs/a/model text=sentences.txt""",
    ),
}
_CONFIGS = """\
config groups:
  head       crf, causal_crf, feature_crf, softmax, memm, hmm, pmc, pmm;
             hidden_crf, triplet, semi_crf, semi_hmm
  encoder    bilstm, lstm, window, pretrained, none; each head brings a default
  objective  discriminative, generative, hybrid, em
  data       a file or a folder; sample (synthetic, offline), files, vectors, text, hub,
             ewt_pos, ewt_ner, wnut17, conll2000, broad_twitter, wikigold, ncbi_disease
  trainer    default, gpu
  experiment roberta, and the study's comparisons: ready settings, in place of --config"""


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand. Bad input ends in one message and status 1; HYDRA_FULL_ERROR=1 adds its trace."""
    parser = _parser()
    # Overrides may stand on both sides of a flag, where argparse would take only the first group.
    arguments, rest = parser.parse_known_args(argv)
    if arguments.command == "tag" and arguments.file == "-" and len(rest) == 1 and rest[0][:1] != "-":
        arguments.file = rest.pop()
    if arguments.command == "score" and not arguments.predicted and len(rest) == 1 and rest[0][:2] != "--":
        arguments.predicted = rest.pop()
    if rest and (arguments.command not in _JOBS or any(item.startswith("-") for item in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")

    refusals: tuple[type[Exception], ...] = (ValueError, MissingExtra, OSError, FloatingPointError)
    if arguments.command in _JOBS:
        from hydra.errors import HydraException
        from omegaconf.errors import OmegaConfBaseException

        refusals += (HydraException, OmegaConfBaseException)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not fit the console's encoding
    log, handler = logging.getLogger("pmmtorch"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        if arguments.command == "tag":
            from pmmtorch.commands import tag

            tag.run(arguments)
        elif arguments.command in ("score", "evaluate"):
            from pmmtorch.commands import score

            score.run(arguments)
        elif arguments.command == "convert":
            _convert(arguments.model, arguments.output, arguments.known_words_only)
        elif arguments.command == "export":
            _export(arguments.model, arguments.output, arguments.overwrite, arguments.decoding)
        else:
            _run_job(arguments, [*arguments.overrides, *rest])
    except BrokenPipeError:  # The reader has had enough, as `head` does. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        parser.exit(141)
    except refusals as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        named = isinstance(error, OSError) and error.filename and error.strerror
        parser.exit(1, f"error: {f'{error.filename}: {error.strerror}' if named else error}\n")  # type: ignore[attr-defined]
    except KeyboardInterrupt as interruption:
        parser.exit(130, ". ".join(["interrupted", *interruption.args]) + "\n")
    finally:
        log.removeHandler(handler)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pmmtorch", description="Train, compare and run sequence taggers.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, examples) in _JOBS.items():
        job = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"{_CONFIGS}\n\nexamples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        job.add_argument("overrides", nargs="*", metavar="OPTION=VALUE", help="Hydra overrides")
        job.add_argument("--config", type=Path, metavar="FILE", help="your own YAML settings")
        job.add_argument(
            "--config-dir",
            "--config-path",
            "-cd",
            "-cp",
            type=Path,
            metavar="FOLDER",
            help="your own config groups; they win over shipped ones of the same name",
        )
        job.add_argument("--config-name", "-cn", metavar="NAME", help="use FOLDER/NAME.yaml as --config")
        job.add_argument("--multirun", "-m", action="store_true", help="run each combination of a,b values")
        job.add_argument("--show", action="store_true", help="print the settings in force and stop")
    add_commands(commands)
    summary = "write the generative model whose posterior is exactly a trained tagger's"
    convert = commands.add_parser("convert", help=summary, description=summary)
    convert.add_argument("model", type=Path, metavar="MODEL", help="a model folder, such as runs/a/model")
    convert.add_argument("output", type=Path, metavar="OUTPUT", help="a new folder for the converted model")
    convert.add_argument(
        "--known-words-only",
        action="store_true",
        help="for a simple CRF: an HMM over the training words alone, which can also sample and forecast",
    )
    summary = "write a trained tagger as one ONNX file, with its decoder and vocabulary inside"
    export = commands.add_parser("export", help=summary, description=summary)
    export.add_argument("model", type=Path, metavar="MODEL", help="a model folder, such as runs/a/model")
    export.add_argument("output", type=Path, metavar="OUTPUT", help="a new file, such as model.onnx")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier ONNX file")
    add_decoding(export)
    return parser


def _run_job(arguments: argparse.Namespace, overrides: list[str]) -> None:
    from omegaconf import OmegaConf

    from pmmtorch.training.settings import Settings

    file = arguments.config
    name = (arguments.config_name or arguments.command).removesuffix(".yaml")
    named = Path(arguments.config_dir or ".", f"{name}.yaml")
    if not file and (arguments.config_name or (arguments.config_dir and named.is_file())):
        file = named
    settings = Settings(arguments.command, overrides, file, arguments.config_dir)
    jobs = settings.sweep() if arguments.multirun else [settings]
    configs = [job.resolve() for job in jobs]
    if arguments.show:
        print("---\n".join(OmegaConf.to_yaml(config) for config in configs), end="")
        return

    from pmmtorch.training.jobs import execute

    execute(jobs, configs)


def _export(model: Path, output: Path, overwrite: bool, decoding: str | None) -> None:
    from pmmtorch.tagger import Tagger
    from pmmtorch.tagger.export import export

    tagger = Tagger.load(model)
    if decoding is not None:
        tagger.decoding = decoding
    export(tagger, output, overwrite)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB), checked in onnxruntime")


def _convert(model: Path, output: Path, known_words_only: bool) -> None:
    from pmmtorch.tagger import Tagger

    tagger = Tagger.load(model)
    twin = tagger.to_generative(known_words_only=known_words_only)
    twin.save(output)
    delay = f", which reads {twin.look_ahead} words ahead" if twin.look_ahead else ""
    done = "Already generative, so copied the" if twin is tagger else "Wrote the equivalent"
    print(f"{done} {twin.config['head']['name'].upper()}{delay}: {output}")
