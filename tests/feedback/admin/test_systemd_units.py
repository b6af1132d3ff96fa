"""The systemd units and configuration files that `signoff service` installs."""

import json
import os
import re
import shutil
import stat
import subprocess

import pytest

from feedback.admin import doctor
from feedback.settings import Settings, load_settings
from tests.cli_runner import run_cli

UNITS = ["signoff.service", "signoff.socket", "signoff-worker@.service"]


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def run_command(*command):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=60)


def run_service_command(*args):
    return run_cli(["service", *args], dict(os.environ))


@pytest.fixture
def root(tmp_path):
    assert run_service_command("--root", tmp_path / "root").returncode == 0
    return tmp_path / "root"


@require_program("systemd-analyze")
def test_units_verify_with_special_characters_in_the_program_path(tmp_path):
    program = tmp_path / "100% odd" / "signoff"
    program.parent.mkdir()
    program.touch(0o755)
    result = run_service_command("--dir", tmp_path / "units", "--program", program)
    assert sorted(path.name for path in (tmp_path / "units").iterdir()) == sorted(UNITS), result.stderr
    verification = run_command(
        "systemd-analyze", "verify", "--recursive-errors=no", *(tmp_path / "units" / unit for unit in UNITS)
    )
    assert verification.returncode == 0
    assert verification.stderr == ""


@require_program("systemd-analyze")
def test_the_daemon_is_hardened(root):
    report = run_command("systemd-analyze", "security", "--offline=true", root / "etc/systemd/system/signoff.service")
    assert float(re.search(r"exposure level for \S+ (\d+\.\d)", report.stdout)[1]) <= 2.0


def test_printed_units_match_installed_units_and_reinstall_keeps_the_settings(root):
    printed = run_service_command().stdout
    assert all((root / "etc/systemd/system" / unit).read_text() in printed for unit in UNITS)
    config = root / "etc/signoff/config.toml"
    assert load_settings(config).database == "sqlite:////var/lib/signoff/ledger.db"
    assert stat.S_IMODE(config.stat().st_mode) == 0o600
    config.write_text("# mine")
    assert f"Kept {config}" in run_service_command("--root", root).stdout
    assert config.read_text() == "# mine"


def test_only_the_daemon_keeps_the_socket_open(root):
    directory = root / "etc/systemd/system"
    daemon, socket, worker = ((directory / unit).read_text().splitlines() for unit in UNITS)
    assert "StopWhenUnneeded=yes" in socket
    assert ("[Install]" in socket) is False
    assert "Requires=signoff.socket" in daemon
    assert [line for line in worker if re.match(r"(Wants|Requires|BindsTo|Upholds)=", line)] == []


def test_doctor_warns_about_a_world_readable_worker_config(tmp_path, monkeypatch):
    (directory := tmp_path / "workers").mkdir()
    monkeypatch.setattr(doctor, "WORKER_CONFIG_DIRECTORY", str(directory))
    (config_file := directory / "agent.toml").touch()
    for directory_mode, file_mode, expected_level in [
        (0o755, 0o644, "warning"),
        (0o700, 0o644, "ok"),
        (0o755, 0o600, "ok"),
    ]:
        directory.chmod(directory_mode)
        config_file.chmod(file_mode)
        assert [finding.level for finding in doctor.check_file_permissions(Settings(), None, None)] == [expected_level]


@pytest.mark.parametrize("text", ["", "owners = 3", "absent"])
def test_invalid_settings_exit_2_and_name_the_source_config_file(harness, tmp_path, text):
    (credential_path := tmp_path / "signoff.service/config.toml").parent.mkdir()
    credential_path.write_text(text)
    result = harness.run_cli(
        "run", SIGNOFF_CONFIG=str(credential_path), CREDENTIALS_DIRECTORY=str(credential_path.parent)
    )
    assert result.returncode == 2
    assert "/etc/signoff/config.toml" in result.stderr
    assert (str(credential_path) in result.stderr) is False


def test_inaccessible_or_invalid_program_path_is_reported():
    assert "will not be able to access" in run_service_command("--program", "/home/agent/signoff").stderr
    assert run_service_command("--program", "/opt/a\nUser=root").returncode == 2


@require_program("systemd-sysusers")
@require_program("systemd-tmpfiles")
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change file ownership")
def test_the_state_and_settings_belong_to_the_daemons_user(root):
    (root / "etc/signoff-worker").mkdir(0o755)
    (root / "etc/signoff-worker/agent.toml").touch(0o644)
    assert run_command("systemd-sysusers", f"--root={root}").returncode == 0
    assert run_command("systemd-tmpfiles", f"--root={root}", "--create").returncode == 0
    uid = int(re.search(r"^signoff:x:(\d+)", (root / "etc/passwd").read_text(), re.M)[1])
    for path, mode in {"var/lib/signoff": 0o700, "etc/signoff/config.toml": 0o600}.items():
        file_status = (root / path).stat()
        assert file_status.st_uid == uid
        assert stat.S_IMODE(file_status.st_mode) == mode
    for path, mode in {"signoff": 0o750, "signoff-worker": 0o700, "signoff-worker/agent.toml": 0o600}.items():
        assert stat.S_IMODE((root / "etc" / path).stat().st_mode) == mode
    assert "signoff-agents:" in (root / "etc/group").read_text()


def test_setup_the_daemon_and_status_share_one_ledger(root, harness):
    config = root / "etc/signoff/config.toml"
    settings_text = f'owners = ["{harness.owner.email}"]\n[linear]\nteam = "ENG"\nurl = "{harness.linear.url}"\n'
    config.write_text(config.read_text().replace("/var/", f"{root}/var/") + settings_text)
    config.write_text(f'{config.read_text()}api_key = "{harness.linear.api_key}"\n')
    assert harness.run_cli("setup", "--config", str(config), SIGNOFF_MATCHING__EMBEDDINGS="false").returncode == 0
    (credentials_directory := root / "credentials").mkdir()
    shutil.copy(config, credentials_directory)
    unit = (root / "etc/systemd/system/signoff.service").read_text()
    unit_config_path = re.search(r"SIGNOFF_CONFIG=(.+)", unit)[1].replace("%d", str(credentials_directory))
    assert (
        harness.run_cli(
            "run", "--once", SIGNOFF_CONFIG=unit_config_path, CREDENTIALS_DIRECTORY=str(credentials_directory)
        ).returncode
        == 0
    )
    health = json.loads(harness.run_cli("status", "--json", "--config", str(config)).stdout)
    assert health["healthy"] is True
    assert health["ledger"] == f"{root}/var/lib/signoff/ledger.db"
