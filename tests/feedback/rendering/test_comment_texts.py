"""The texts of the daemon's replies and review requests."""

from dataclasses import replace

import pytest

from feedback.rendering import comment_texts
from feedback.tracker.protocol import TrackerTraits
from feedback.verdicts.comments import parse_comment
from proposals.model.content import Content
from proposals.model.enums import CauseCode, ReplyCode
from proposals.model.proposal import Cause, Proposal, Status

TRAITS = TrackerTraits("Linear", 10, 190, 180, "linear", "team", "ENG")
PROPOSAL = Proposal("p-1", "p-1", "f", Content("Cache the tool list"), 0, 0, Status.AWAITING)


@pytest.mark.parametrize("code", sorted(set(ReplyCode) - {ReplyCode.BOT}))  # bots get no reply
def test_every_reply_code_has_a_text_that_parses_as_a_note(code):
    for status in Status:
        text = comment_texts.format_proposal_reply(
            code, TRAITS, replace(PROPOSAL, review_status=status), 600, ["ENG-2"]
        )
        assert "{" not in text
        assert parse_comment(text).action_type == "note"


def test_every_review_request_cause_has_a_distinct_text():
    codes = list(CauseCode)[: list(CauseCode).index(CauseCode.BLOCKED) + 1]
    texts = {
        comment_texts.format_review_request(replace(PROPOSAL, review_cause=Cause(code)), "@owner") for code in codes
    }
    assert len(texts) == len(codes)
