"""Agent-side settings and the settings loader. Precedence: environment, systemd credentials, TOML file."""

from proposals.settings.loading import find_config, load_settings
from proposals.settings.model import PREFIX, Settings, get_default_database_url, get_state_directory

__all__ = ["PREFIX", "Settings", "find_config", "get_default_database_url", "get_state_directory", "load_settings"]
