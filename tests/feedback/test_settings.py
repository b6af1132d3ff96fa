import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from feedback.settings import Settings, find_config, load_settings
from proposals.errors import InputError
from proposals.settings import loading
from proposals.settings.layers import contains_key, list_setting_keys, read_file_layer

EXAMPLE_CONFIG = Path(__file__).parents[2] / "config.example.toml"


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SIGNOFF_", "XDG_")) or name in ("STATE_DIRECTORY", "CREDENTIALS_DIRECTORY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(loading, "SYSTEM_CONFIG", tmp_path / "etc/config.toml")
    monkeypatch.chdir(tmp_path)


def write_file(text, name="signoff.toml"):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def get_load_error(path=None):
    with pytest.raises(InputError) as raised:
        load_settings(path)
    return str(raised.value)


def test_example_config_equals_the_defaults():
    assert load_settings(EXAMPLE_CONFIG) == Settings(owners=["you@example.com"], linear={"team": "ENG"})


def test_example_config_contains_every_setting():
    path = write_file(re.sub(r"(?m)^# (\w+ = )", r"\1", EXAMPLE_CONFIG.read_text()))
    assert load_settings(path).handlers.approve == ["./apply.sh"]
    assert [
        key for key in list_setting_keys(Settings) if not contains_key(read_file_layer(Settings, path).values, key)
    ] == []


def test_config_file_search_order(monkeypatch):
    assert find_config(None) is None
    for name in ("etc/config.toml", ".config/signoff/config.toml", "signoff.toml"):
        assert write_file("", name) == find_config(None)
    monkeypatch.setenv("SIGNOFF_CONFIG", "named.toml")
    assert "named.toml: no such settings file (named by SIGNOFF_CONFIG)" in get_load_error()
    assert find_config(EXAMPLE_CONFIG) == EXAMPLE_CONFIG
    assert "--config" in get_load_error(Path("absent.toml"))


@pytest.mark.parametrize("name", ["linear__api_key", "signoff_linear__api_key", "SIGNOFF_LINEAR__API_KEY"])
def test_precedence_is_environment_then_credentials_then_file(name, monkeypatch):
    write_file('\ufeff[linear]\nteam = "ENG"\napi_key = "from-file"')
    write_file(b"\xff", "credentials/tls.key")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(write_file("from-credential\n", f"credentials/{name}").parent))
    assert load_settings(None).get_secrets() == ["from-credential"]
    monkeypatch.setenv("SIGNOFF_LINEAR__API_KEY", "12345")
    settings = load_settings(None)
    assert settings.get_secrets() == ["12345"]
    assert settings.linear.team == "ENG"


@pytest.mark.parametrize("text", ["a@x.io,b@x.io", " a@x.io, b@x.io ", '["a@x.io", "b@x.io"]'])
def test_list_variable_accepts_commas_or_json(text, monkeypatch):
    monkeypatch.setenv("SIGNOFF_OWNERS", text)
    monkeypatch.setenv("SIGNOFF_HANDLERS__APPROVE", '["./apply.sh", "-v"]')
    monkeypatch.setenv("SIGNOFF_URL", "unix:///not-a-setting")
    settings = load_settings(None)
    assert settings.owners == ["a@x.io", "b@x.io"]
    assert settings.handlers.approve == ["./apply.sh", "-v"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[linear]\n\nteem = "E"', "line 3: unknown setting linear.teem; did you mean linear.team?"),
        ('[linear]\nowners = ["a"]', "line 2: unknown setting linear.owners; did you mean owners?"),
        ("[promotoin]\nmax_open = 1", "line 1: unknown setting promotoin; did you mean promotion?"),
        ('Database = "sqlite:///a.db"', "line 1: unknown setting Database; did you mean database?"),
        ('[gates.rules]\ndns = { pattern = "a", step = "x", y = 1 }', "line 1: gates.rules: Extra inputs"),
        ('_env_file = "x"', "line 1: unknown setting _env_file"),
        ("\n[promotion]\nmax_open = -1", "line 3: promotion.max_open"),
        ("[promotion]\r\nmax_open = -1\r\nmax_per_day = 1\r\n", "line 2: promotion.max_open"),
        ('\nowners = [\n"a",\n3,\n]', "line 2: owners"),
        ("linear.interval_seconds = nan", "line 1: linear.interval_seconds"),
        ('linear = "hunter2"', "line 1: linear"),
        ('[linear]\nurl = "http://example.com"', "line 2: linear.url: must use https"),
        ('[linear]\nurl = "https://me:hunter2@example.com"', "line 2: linear.url"),
        ('[linear]\napi_key = "Bearer hunter2"', "line 2: linear.api_key"),
        ('[linear]\napi_key = ["hunter2"]', "line 2: linear.api_key"),
        ("[linear]\napi_key = hunter2\n", "line 2"),
        ('database = "mysql://me:hunter2@host/db"', "line 1: database"),
        ('[server]\ntokens = { builder = "hunter2" }', "line 2: server.tokens: each token needs 16"),
        ('[server]\nlisten = "8750"', "line 2: server.listen: must be a host and a port"),
        ('[handlers]\napprove = "./apply.sh"', "line 2: handlers.approve: must be a command"),
        ('[handlers]\napprove = "deepener"', "line 2: handlers.approve: must be a command"),
        ('[handlers.webhook]\nurl = "http://example.com"', "line 2: handlers.webhook.url: must use https"),
        ('[handlers.webhook]\nsecret = "hunter2"', "line 2: handlers.webhook.secret: must be 24 or more bytes"),
        ('[handlers.deepener]\nurl = "https://example.com?key=hunter2"', "line 2: handlers.deepener.url"),
        ('[handlers.deepener]\napikey = "hunter2"', "did you mean handlers.deepener.api_key?"),
        ('[gates.rules]\ndns = { pattern = "(", step = "x" }', "gates.rules: is not a valid regular expression"),
        (b"\n\xff", "line 2: not UTF-8"),
    ],
)
def test_invalid_file_error_has_the_location_and_no_secret(text, expected):
    path = write_file(text)
    message = get_load_error()
    assert str(path) in message
    assert expected in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SIGNOFF_PROMOTION__MAX_OPEN", "promotion.max_open"),
        ("SIGNOFF_LINEAR__APIKEY", "did you mean SIGNOFF_LINEAR__API_KEY?"),
        ("SIGNOFF_LINEAR_API_KEY", "did you mean SIGNOFF_LINEAR__API_KEY?"),
        ("SIGNOFF_HANDLERS__APPROVE", "list"),
        ("SIGNOFF_PROMOTION__EXCLUDED_CATEGORIES", "list"),
        ("SIGNOFF_LINEAR", "JSON"),
    ],
)
def test_invalid_variable_error_has_the_name_and_not_the_value(name, expected, monkeypatch):
    write_file("[promotion]\nmax_open = 1")
    monkeypatch.setenv(name, "hunter2")
    message = get_load_error()
    assert message.startswith(f"{name}: ")
    assert expected in message
    assert "hunter2" not in message


def test_unknown_key_in_a_section_variable_is_located(monkeypatch):
    write_file("[promotion]\nmax_open = 1")
    monkeypatch.setenv("SIGNOFF_PROMOTION", '{"max_opn": 2}')
    assert get_load_error() == "SIGNOFF_PROMOTION: unknown setting promotion.max_opn; did you mean promotion.max_open?"


def test_inaccessible_config_path_is_not_reported_as_missing():
    Path("loop.toml").symlink_to("loop.toml")
    assert get_load_error(Path("loop.toml")).startswith("loop.toml: cannot be read: ")


def test_default_and_relative_database_paths(tmp_path, monkeypatch):
    assert load_settings(None).database == f"sqlite:///{tmp_path}/.local/state/signoff/ledger.db"
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/signoff")
    assert load_settings(None).database == "sqlite:////var/lib/signoff/ledger.db"
    path = write_file('database = "sqlite:///here.db"', "elsewhere/config.toml")
    assert load_settings(path).database == f"sqlite:///{tmp_path}/elsewhere/here.db"


def test_secrets_are_listed_and_omitted_from_repr():
    settings = Settings(database="postgresql://me:hunter%32@host/db", linear={"client_secret": "hunter3"})
    assert settings.get_secrets() == ["hunter3", "hunter%32", "hunter2"]
    assert "hunter" not in f"{settings} {settings!r}"


def test_tracker_settings_are_required_only_by_require_tracker():
    with pytest.raises(InputError, match=r"(?s)owners.*linear\.team.*linear\.api_key"):
        load_settings(None).require_tracker()
    Settings(owners=["a"], linear={"team": "E", "api_key": "k"}).require_tracker()
    with pytest.raises(InputError, match="incomplete"):
        Settings(owners=["a"], linear={"team": "E", "client_id": "k"}).require_tracker()


def test_import_loads_no_daemon_dependency():
    code = "import sys, feedback.settings; print({'httpx', 'gql', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=EXAMPLE_CONFIG.parent, text=True) == "set()\n"


def test_gate_rules_can_be_disabled():
    assert load_settings(None).gates.rules
    assert load_settings(write_file("[gates]\nrules = {}")).gates.rules == {}


def test_handler_secrets_are_read_from_variables_and_credentials(monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(write_file("12345\n", "keys/handlers__deepener__api_key").parent))
    monkeypatch.setenv("SIGNOFF_HANDLERS__WEBHOOK__SECRET", "whsec_" + "A" * 32)
    monkeypatch.setenv("SIGNOFF_HANDLERS__DEEPEN", "deepener")
    settings = load_settings(None)
    assert settings.handlers.deepen == "deepener"
    assert set(settings.get_secrets()) == {"12345", "whsec_" + "A" * 32, "A" * 32}
    assert not any(secret in repr(settings) for secret in settings.get_secrets())


@pytest.mark.parametrize("text", ["owners = ", "ownres = []", "log_format = 3", b"\xff", "absent"])
@pytest.mark.parametrize(
    ("unit", "source"),
    [("signoff", "/etc/signoff/config.toml"), ("signoff-worker@my-agent", "/etc/signoff-worker/my-agent.toml")],
)
def test_errors_name_the_source_file_of_a_credential_copy(monkeypatch, unit, source, text):
    copy = write_file(text, f"{unit}.service/config.toml")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(copy.parent))
    assert get_load_error(copy).startswith(source)


def test_credential_copy_resolves_paths_against_its_source_file(monkeypatch):
    copy = write_file('[matching]\nmodel = "mine"', "signoff.service/config.toml")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(copy.parent))
    assert load_settings(copy).matching.model == Path("/etc/signoff/mine")


def test_invalid_credential_error_names_its_unit(monkeypatch):
    copy = write_file("", "signoff.service/config.toml")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(copy.parent))
    write_file("soon", "signoff.service/linear__interval_seconds")
    assert get_load_error(copy).startswith("credential linear__interval_seconds (`systemctl cat signoff.service`")


def test_agent_settings_are_a_subset_of_the_complete_settings():
    path = write_file(re.sub(r"(?m)^# (\w+ = )", r"\1", EXAMPLE_CONFIG.read_text()))
    agent_settings, all_settings = loading.load_settings(path), load_settings(path)
    assert agent_settings.model_dump() == all_settings.model_dump(include=set(type(agent_settings).model_fields))
    assert set(agent_settings.get_secrets()) == set(all_settings.get_secrets())


@pytest.mark.parametrize(
    "text",
    [
        "[promotoin]\nmax_open = 1",
        "[promotion]\nmax_opn = 1",
        'databse = "x"',
        "max_open = 1",
        '[linear]\ndatabase = ""',
    ],
)
def test_agent_settings_report_the_same_error_for_an_unknown_key(text):
    with pytest.raises(InputError) as raised:
        loading.load_settings(write_file(text))
    assert str(raised.value) == get_load_error()


@pytest.mark.parametrize("name", ["SIGNOFF_PROMOTOIN__MAX_OPEN", "SIGNOFF_PROMOTION_MAX_OPEN", "SIGNOFF_DATABSE"])
def test_agent_settings_report_the_same_error_for_a_misspelt_variable(name, monkeypatch):
    monkeypatch.setenv(name, "1")
    with pytest.raises(InputError) as raised:
        loading.load_settings()
    assert str(raised.value) == get_load_error()


@pytest.mark.parametrize("source_kind", ["file", "variable", "credential", "section variable", "section credential"])
def test_agent_settings_list_every_secret_of_the_ignored_sections(source_kind, monkeypatch):
    secret = "hunter2-hunter2-hunter2"
    values = {"tokens": {"builder": secret}, "urls": [secret]}
    secret_keys = [
        (section, name)
        for section in Settings.model_fields.keys() - loading.Settings.model_fields.keys()
        for name, field in getattr(Settings.model_fields[section].annotation, "model_fields", {}).items()
        if "SecretStr" in str(field.annotation)
    ]
    assert len(secret_keys) >= 4
    for section, key in secret_keys:
        value = values.get(key, secret)
        name, text = f"{section}__{key}", value if value is secret else json.dumps(value)
        if source_kind.startswith("section"):
            name, text = section, json.dumps({key: value})
        with monkeypatch.context() as patch:
            if source_kind == "file":
                write_file(tomlkit.dumps({section: {key: value}}))
            elif source_kind.endswith("variable"):
                patch.setenv(f"SIGNOFF_{name.upper()}", text)
            else:
                patch.setenv("CREDENTIALS_DIRECTORY", str(write_file(text, f"{key}/{name}").parent))
            assert loading.load_settings().get_secrets() == load_settings().get_secrets() == [secret]


def test_only_the_daemon_limits_blas_threads():
    code = """
import os
from feedback.cli.admin import _tune_process as tune_daemon
from proposals.settings import load_settings, matching
assert matching.open_matcher(load_settings())
print(os.environ.get("OPENBLAS_NUM_THREADS"))
tune_daemon()
print(os.environ.get("OPENBLAS_NUM_THREADS"))
"""
    env = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == ["None", "1"]
