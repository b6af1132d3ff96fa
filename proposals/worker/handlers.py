"""Build the handler for each job kind from the settings."""

from proposals.masking import register_secrets
from proposals.model.proposal import JobKind
from proposals.settings.handlers import HandlerSettings
from proposals.worker.command import CommandHandler
from proposals.worker.git import GitHandler
from proposals.worker.git_preflight import GitPreflight
from proposals.worker.worker import Handler


def build_handlers(settings: HandlerSettings) -> dict[str, Handler]:
    """Return the configured handlers by job kind, and register their secrets for masking."""
    register_secrets(settings.get_secrets())
    setting_by_kind = {kind.value: getattr(settings, kind) for kind in JobKind}
    if settings.approve == "git":
        for kind in (JobKind.REVERT, JobKind.PREFLIGHT):
            setting_by_kind[kind] = setting_by_kind[kind] or "git"
    return {
        kind: _build_handler(kind, handler_setting, settings)
        for kind, handler_setting in setting_by_kind.items()
        if handler_setting
    }


def _build_handler(kind: str, handler_setting: str | list[str], settings: HandlerSettings) -> Handler:
    # Import lazily, so that a worker with only command handlers loads no HTTP client.
    if handler_setting == "webhook":
        from proposals.worker.webhook import WebhookHandler

        return WebhookHandler(settings.webhook)
    if handler_setting == "deepener":
        from proposals.worker.deepener import Deepener

        return Deepener(settings.deepener)
    if handler_setting == "git" and kind == JobKind.PREFLIGHT:
        return GitPreflight(settings.git, timeout_seconds=settings.timeout_seconds)
    if handler_setting == "git":
        return GitHandler(settings.git, timeout_seconds=settings.timeout_seconds)
    return CommandHandler(handler_setting, timeout_seconds=settings.timeout_seconds)
