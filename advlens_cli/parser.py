"""The LightningCLI that reads an experiment's options and builds its components."""

from itertools import pairwise
from typing import Any

import yaml
from jsonargparse import lazy_instance
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from advlens.errors import require_minimum
from advlens.io.configs import find_config
from advlens.io.files import read_structure
from advlens.io.progress_store import DEFAULT_INTERVAL_SECONDS
from advlens_cli.options import CONFIG_FLAGS, RUN_DIR_HELP, resolve_config_paths, separate_config_values
from advlens_cli.trainer import RunTrainer, check_trainer_options, create_trainer
from callbacks import BUILT_IN, WordAttackProbe
from callbacks.wandb_logger import WandbOptions
from datamodules import TextDataModule
from lightning_modules import StandardClassifier
from lightning_modules.hyperparameters import CLASS_PATH_KEY

_TRAINER_DEFAULTS = {
    "max_epochs": 3,
    "inference_mode": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "log_every_n_steps": 10,
}
_CHECKPOINT_PATH_HELP = (
    "A checkpoint whose weights to start from. `fit` continues its training instead if that is unfinished and had the "
    "same model, data, seed and trainer options."
)
_CHECKPOINT_MINUTES_HELP = "Minutes between two saves of the training state, and of a probe's finished batches."


def _keep_model_options(arguments: list[str]) -> list[str]:
    """Return `arguments` such that a change of the model's class keeps the model options given before it.

    By default jsonargparse resets them, so that `--config FILE --model CLASS` would silently train the default model.
    """
    rewritten = []
    for argument, next_argument in pairwise([*separate_config_values(arguments), None]):
        assert argument is not None
        flag, separator, value = argument.partition("=")
        if flag in ("--model", "--model.class_path"):
            argument = f"--model:keep{separator}{value}"
        elif argument in CONFIG_FLAGS and next_argument is not None:
            config = read_structure(find_config(next_argument), typed=True)
            model = config.get("model") if isinstance(config, dict) else None
            if isinstance(model, dict) and "class_path" in model:
                rewritten.append(f"--model:keep={model['class_path']}")
        rewritten.append(argument)
    return rewritten


class ExperimentCLI(LightningCLI):
    """Builds the model, the data, the probes and the trainer. It runs nothing and writes nothing.

    Args:
        command: `fit`, `validate`, `test`, `predict` or `attack`.
        arguments: The command line after the command's name.
        instantiate: False only parses and checks the options.
    """

    trainer: RunTrainer

    def __init__(self, command: str, arguments: list[str], instantiate: bool = True) -> None:
        self.command = command
        self._instantiate = instantiate
        super().__init__(
            StandardClassifier,
            TextDataModule,
            subclass_mode_model=True,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults=_TRAINER_DEFAULTS,
            auto_configure_optimizers=False,
            parser_kwargs={"prog": f"advlens {command}", "exit_on_error": False},
            args=resolve_config_paths(_keep_model_options(arguments)),
            run=False,
            load_from_checkpoint_support=False,  # needs a method that jsonargparse 5 removed
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in self.trainer_defaults.items()})
        parser.add_subclass_arguments(StandardClassifier, "model", default=lazy_instance(StandardClassifier))
        parser.add_lightning_class_args(TextDataModule, "data")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--run_dir", type=str | None, help=RUN_DIR_HELP)
        parser.add_argument("--ckpt_path", type=str | None, help=_CHECKPOINT_PATH_HELP)
        parser.add_argument(
            "--checkpoint_minutes", type=float, default=DEFAULT_INTERVAL_SECONDS / 60, help=_CHECKPOINT_MINUTES_HELP
        )
        parser.add_class_arguments(WandbOptions, "wandb")
        for name, probe_class in BUILT_IN.items():
            parser.add_lightning_class_args(probe_class, f"probes.{name}")
        parser.add_lightning_class_args(WordAttackProbe, "attack")
        if self.command == "attack":
            disabled_probes = {f"probes.{name}.samples": 0 for name in BUILT_IN if name != "accuracy"}
            parser.set_defaults(disabled_probes | {"attack.samples": None})

    def instantiate_classes(self) -> None:
        # Lightning's implementation calls `parser.instantiate_classes`, which jsonargparse 5 removed.
        config = self.config.clone()
        config.run_dir = None
        self.config_text = self.parser.dump(config, skip_unset=False)  # repeats this run in a new directory
        self.resolved_config: dict[str, Any] = yaml.safe_load(self.config_text)
        require_minimum("checkpoint_minutes", config.checkpoint_minutes, minimum=0)
        check_trainer_options(self.command, self.resolved_config["trainer"])
        if not self._instantiate:
            return
        self.config_init = self.parser.instantiate(self.config)
        self.datamodule = self.config_init.data
        self.model = self.config_init.model
        self.model.trains_in_compute_dtype = self.config.trainer.precision is None
        model_config = self.resolved_config["model"]
        self.model.hparams.clear()
        self.model.hparams.update({CLASS_PATH_KEY: model_config["class_path"], **model_config["init_args"]})
        self.trainer = self.instantiate_trainer()

    def instantiate_trainer(self, **kwargs: Any) -> RunTrainer:
        probes = [self.config_init[key] for key in self.parser.callback_keys]
        return create_trainer({**self.config_init.trainer, **kwargs}, probes)
