"""W&B with safe defaults: no prompt, no console capture, and no failure that stops training."""

from __future__ import annotations

__lazy_modules__ = ["wandb"]

import netrc
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import wandb
from lightning.pytorch.loggers import WandbLogger

STEP_KEY = "trainer/global_step"


@dataclass
class WandbOptions:
    """Where a run goes in W&B. Each default comes from W&B's environment variables and settings files.

    Args:
        project: The W&B project. The default is W&B's setting, or else `advlens`.
        entity: The user or team.
        group: The default is W&B's setting, or else the data source, which groups the standard and robust runs on it.
        mode: The default is W&B's setting (`wandb offline`, `wandb disabled`, $WANDB_MODE). Without one, it is online
            if you are logged in, and otherwise offline.
        upload_text: Also upload the tables that may show dataset text.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None
    upload_text: bool = False

    def resolve_project(self) -> str:
        """Return the project in effect."""
        return self.project or _load_settings().project or "advlens"

    def resolve_entity(self) -> str | None:
        """Return the user or team in effect, or None for the account's default."""
        return self.entity or _load_settings().entity

    def resolve_mode(self) -> str:
        """Return the mode in effect, without contacting W&B."""
        if self.mode:
            return self.mode
        settings = _load_settings()
        if settings.mode == "dryrun":  # W&B's former name
            return "offline"
        if settings.mode == "online" and "WANDB_MODE" not in os.environ and not _has_credentials(settings):
            return "offline"  # W&B would prompt for a key
        return settings.mode


class RunLogger(WandbLogger):
    """A `WandbLogger` that starts a W&B run inside a run directory, or continues the one with the same id.

    Args:
        options: The user's options.
        run_directory: W&B's files go to its subdirectory `wandb`.
        run_id: The id of the W&B run.
        default_group: The group, unless `options` or W&B's settings name one.
        capture_errors: Returns the context that records a failure of the named component.
    """

    def __init__(
        self,
        options: WandbOptions,
        run_directory: Path,
        run_id: str,
        default_group: str,
        capture_errors: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        run_directory = run_directory.resolve()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # Artifacts are staged here until they are synced, and so move with the run.
        os.environ.setdefault("WANDB_DATA_DIR", str(run_directory / "wandb"))
        mode: Any = options.resolve_mode()
        project = options.resolve_project()
        run = wandb.init(
            name=run_directory.name,
            dir=run_directory,
            id=run_id,
            project=project,
            entity=options.resolve_entity(),
            group=options.group or _load_settings().run_group or default_group,
            mode=mode,
            resume="allow",  # offline too: otherwise syncing a resumed run replaces its earlier history
            # The console may show dataset text.
            settings=wandb.Settings(console="off", silent=mode == "offline", disable_git=True, save_code=False),
        )
        run.define_metric(STEP_KEY)
        run.define_metric("*", step_metric=STEP_KEY, step_sync=True)
        super().__init__(name=run_directory.name, save_dir=run_directory, id=run_id, project=project, experiment=run)
        self._capture_errors = capture_errors
        self._has_failed = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Log `metrics` at the optimiser step `step`. After one failure, which is recorded, log nothing."""
        if self._has_failed:
            return
        self._has_failed = True
        with self._capture_errors("W&B"):
            super().log_metrics(metrics, step)
            self._has_failed = False

    def finish_run(self, exit_code: int) -> None:
        """Close the W&B run. W&B marks it as failed unless `exit_code` is 0."""
        self.experiment.finish(exit_code=exit_code)


def _load_settings() -> wandb.Settings:
    """Load W&B's settings files and environment variables. `wandb.setup` would also start W&B's service process."""
    config_directory = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    settings = wandb.Settings(settings_system=str(config_directory / "settings"), quiet=True)
    settings.update_from_system_settings()
    if "WANDB_DIR" in os.environ:  # `wandb offline` then writes its file there
        settings.root_dir = os.environ["WANDB_DIR"]
        settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    return settings


def _has_credentials(settings: wandb.Settings) -> bool:
    if settings.api_key or settings.identity_token_file:
        return True
    default_path = "~/_netrc" if os.name == "nt" else "~/.netrc"
    try:
        logins = netrc.netrc(Path(os.environ.get("NETRC") or default_path).expanduser())
    except (OSError, netrc.NetrcParseError):
        return False
    return logins.authenticators(urlsplit(settings.base_url).netloc) is not None
