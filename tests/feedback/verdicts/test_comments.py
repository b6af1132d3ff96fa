import pytest
from hypothesis import given, seed, strategies as st

from feedback.verdicts.comments import ParsedComment, parse_comment

URL = "https://linear.app/acme/issue/ENG-12/add-a-cache"


def expand_cases(bodies_by_action_type):
    """Return `(action_type, body)` pairs. The bodies of one action type are separated by `|`."""
    return [(action_type, body) for action_type, bodies in bodies_by_action_type.items() for body in bodies.split("|")]


@pytest.mark.parametrize(
    ("action_type", "body"),
    expand_cases(
        {
            "approve": "approve|/Approved.|LGTM!!|**approve**|_lgtm_|`approve`|approve\\!|\n approve \n"
            "|approve, thanks!|approve 👍🏽|lgtm :+1:|approve :white\\_check\\_mark:|approve ❤\ufe0f"
            "|approve\n\nNice work, thank you.\n\nSent from my iPhone|I approve|i approve.|Approve it!"
            "|approve now|Approved now, thanks|@signoff approve|signoff: LGTM"
            "|[@signoff](https://linear.app/acme/profiles/signoff) approve"
            "|https://linear.app/acme/profiles/signoff lgtm",
            "reject": "no|No.|no thanks|NO!|deny|Declined|Rejected wrong card|reject please|I reject this|Please reject"
            "|reject for 2 reasons|reject for 30 days of downtime",
            "reopen": "Reopen please|please reopen|reopen this|Reopen, I misread|reopen wrong card",
            "defer": "defer please|Deferred|defer this for now|defer until later",
            "skip": "skip: not needed|Skipped|skip this step|skip not needed|skip (we have one)",
            "agree": "yes|👍|OK, go ahead|Nice idea|thanks!|sounds good to me 🙏|+1|Merci",
            "aside": "note: stop by later|Note : x",
            "retry": "retry|Retry, thanks|retry please",
            "done": "Done.|done ✅|Done, exported it|All done|done - it is in the vault",
            "unclear": 'approve?|approve...|approve…|approve . .|approve 👎|lgtm 🤔|approve :x:|"approve"'
            "|approve if tests pass|approve, thanks, but wait|~~approve~~|- approve|- [x] approve|1. approve"
            "|![approve](x)|approve\nonly on staging|approve\n\n[if]: tested|approve <!-- no -->"
            "|ａｐｐｒｏｖｅ"
            "|approve\n\n~~thanks~~|approve\n\n```not\n```|retry tomorrow|approve\nthanks?|approve/reject"
            "|I approve of the idea, not the diff|approve it later|approve now?|approve now if green",
            "note": "|> approve|```\napprove\n```|    approve|аpprove|do not approve|Approval is slow"
            "|thanks\napprove|reject?|Reject this or not?|Reject... or not?|Rejection rate is high|~~reject~~"
            "|reject-list is long|Defer to the ops team|defer 0|defer 3651|defer 1.5|defer 2 hours|defer 14?"
            "|@bob approve|Please approve|No budget|no?|ok but wait|Done, but only half|Done, I think|👎"
            "|skip for now|skip if it exists|Done. Not the key, though|Rejected ideas recur"
            "|Done. Stop, wrong database|Done wrong database|Done, nope it errored|Done, doing the rest on Monday"
            "|Skip: do not run this|Skip this idea|Done, falsche Datenbank|Done. Cancel the change"
            "|Duplicate work, I think|duplicate|duplicate ENG-12?|done?|Done with half"
            f"|done\nexcept the key|reopen?|Reopen the file first|deepen?|duplicate [ENG-13]({URL})",
        }
    ),
)
def test_comment_is_classified_by_action_type(action_type, body):
    assert parse_comment(body).action_type == action_type


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Rejected.", ParsedComment("reject")),
        ("reject too **risky**\nand slow", ParsedComment("reject", "too risky\nand slow")),
        ("/reject: why would we?", ParsedComment("reject", "why would we?")),
        ("reject - see [ship.sh](http://ship.sh)", ParsedComment("reject", "see ship.sh")),
        ("Re\\-evaluate what does it cost?", ParsedComment("deepen", "what does it cost?")),
        ("redirect use the\\_queue", ParsedComment("deepen", "use the_queue", is_blocked_only=True)),
        ("abandon for 30 days", ParsedComment("reject", "for 30 days", is_blocked_only=True)),
        ("abandon", ParsedComment("reject")),
        ("defer", ParsedComment("defer")),
        ("defer 14", ParsedComment("defer", days=14)),
        ("defer 2 weeks", ParsedComment("defer", days=14)),
        ("Defer for a month please", ParsedComment("defer", days=30)),
        ("defer it until next week", ParsedComment("defer", days=7)),
        ("reject for 30 days", ParsedComment("defer", days=30)),
        ("Rejected wrong card", ParsedComment("reject", "wrong card")),
        ("reject this is too slow", ParsedComment("reject", "this is too slow")),
        ("no", ParsedComment("reject", is_inexact=True)),
        ("approve now K7M2Q9X4", ParsedComment("approve", code="K7M2Q9X4", skips_grace_period=True)),
        ("done K7M2Q9X4, exported", ParsedComment("done", "exported", code="K7M2Q9X4")),
        ("Defer 14d.", ParsedComment("defer", days=14)),
        ("defer 3650 days, after launch", ParsedComment("defer", "after launch", days=3650)),
        ("duplicate of eng-12", ParsedComment("duplicate", identifier="ENG-12")),
        (f"duplicate [ENG-12](<{URL}>)", ParsedComment("duplicate", identifier="ENG-12")),
        (f"duplicate {URL}", ParsedComment("duplicate", identifier="ENG-12")),
        ("reopen: I misread\n\nit", ParsedComment("reopen", "I misread\nit")),
        ("Ask *ops*\n\n- first", ParsedComment("note", "Ask ops\n- first")),
    ],
)
def test_comment_fields_are_parsed(body, expected):
    assert parse_comment(body) == expected


def test_condition_beyond_the_markdown_nesting_limit_prevents_approval():
    assert parse_comment("approve\n\n" + "> " * 50 + "not yet").action_type == "unclear"


MARKUP = st.lists(st.sampled_from([*'\n *_`[]()<>!#-:\\"', "\n\n", "~~", "```", "thanks", "]("])).map("".join)


@seed(1)
@given(MARKUP, st.sampled_from(["not", "if", "?", "👎"]), MARKUP)
def test_markup_after_approve_never_hides_an_objection(prefix, objection, suffix):
    assert parse_comment(f"approve{prefix}{objection}{suffix}").action_type != "approve"
