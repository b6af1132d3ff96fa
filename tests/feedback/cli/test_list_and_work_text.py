"""The text of `list` rows and of `work --help`."""

from click.testing import CliRunner

from feedback.cli.agent import _format_summary_row, work

PROPOSAL_SUMMARY = {
    "id": "p1",
    "what": "Tune",
    "sightings": 1,
    "waiting_for": [],
    "preflight": None,
    "issue": {"identifier": "ENG-1", "url": "u"},
}


def test_list_row_shows_helped_or_hurt():
    rows = [
        _format_summary_row(PROPOSAL_SUMMARY | {"status": "applied", "helped": helped})
        for helped in (None, True, False)
    ]
    assert [row.partition("Tune")[2] for row in rows] == ["", "  (helped)", "  (hurt)"]


def test_list_row_separates_the_block_code_from_its_detail():
    for detail, expected in (("No diff.", "why: stuck: No diff.\n"), ("", "why: stuck\n")):
        assert expected in _format_summary_row(
            PROPOSAL_SUMMARY | {"status": "blocked", "blocked": {"code": "stuck", "detail": detail}}
        )


def test_work_help_shows_the_git_payload():
    assert '{"diff": ' in CliRunner().invoke(work, ["--help"]).output
