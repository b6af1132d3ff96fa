"""Table tests of replies as owners write them on a phone or by email."""

import pytest

from feedback.verdicts.actions import ActionType
from feedback.verdicts.comments import parse_comment
from proposals.model.enums import Verdict

REQUEST = "@owner the agent proposes a change. Read it, then comment `approve`, or `reject` and why."
EMAIL_FORMATS = {
    "gmail": "{}\n\nOn Fri, Jan 8, 2027 at 3:04 PM signoff[bot] <***@***.***> wrote:\n\n> " + REQUEST + "\n>\n> —\n",
    "gmail, wrapped": "{}\r\n\r\nOn Fri, 8 Jan 2027, 15:04 signoff, <\r\na@example.com> wrote:\r\n\r\n> reject\r\n",
    "gmail, german": "{}\n\nAm Fr., 8. Jan. 2027 um 15:04 Uhr schrieb signoff <a@example.com>:\n\n> approve",
    "apple mail": "{}\n\nSent from my iPhone\n\n> On 8 Jan 2027, at 15:04, signoff <a@example.com> wrote:\n> \n> No?",
    "unprefixed quote": "{}\n\nOn 1/8/27 signoff wrote:\n" + REQUEST,
    "outlook": "{}\n\nGet Outlook for iOS<https://aka.ms/o0ukef>\n________________________________\n"
    "From: signoff <a@example.com>\nSent: Friday, January 8, 2027 3:04 PM\nTo: Ada\nSubject: Re: Cache\n\n" + REQUEST,
    "outlook, classic": "{}\n\n-----Original Message-----\nFrom: signoff\nSent: Friday\n\n" + REQUEST,
    "signature": "{}\n\n-- \nAda Lovelace\nHead of Platform | Example Ltd\n+44 20 7946 0000\nada@example.com",
    "job title": "{}\n\n--\nSam Jones | Staff engineer, Example\ntel: +1 555 0100",
    "valediction": "{}\n\nBest regards,\nAda",
    "valediction and quote": "{}\n\nThanks,\nAda\n\nOn Fri, Jan 8, 2027, signoff wrote:\n> " + REQUEST,
    "bottom post": "On Fri, Jan 8, 2027 at 15:04, signoff wrote:\n> " + REQUEST + "\n\n{}",
    "quote reply": "> " + REQUEST + "\r\n> \r\n> approve\r\n\r\n{}",
    "trailing quote": "{}\n\n> " + REQUEST,
    "app mention": "@signoff[bot] {}",
    "linear mention": "[@signoff](https://linear.app/acme/profiles/signoff) {}",
    "quote and mention": "> " + REQUEST + "\n\n@signoff[bot], {}",
}
BODIES_BY_ACTION_TYPE = {
    "approve": "ok approve|OK, approve|Okay. Approved!|yes approve|Yes, approved, thanks|yep, lgtm 👍|Yes - I approve"
    "|ok, approve now|yes\napprove|APPROVE|Approved, thank you so much!|approve\n\nCheers, Ada",
    "reject": "nope|Nope.|nah|NO|no 👎|no way|won't fix|Won’t fix.|wontfix|wont fix|will not do|not interested"
    "|No thanks|no thank you|Thanks, but no|Sorry, no.|Hmm, no|actually, reject|Oops, reject|not approved|Denied"
    "|don't do this|Please don’t|do not do this|let's not|I'd rather not|Absolutely not!|not needed|Not worth it"
    "|bad idea|We don't need this|I don't want this|Good idea, but no|no, no, no|never|No. Reopen if it recurs",
    "defer": "not now|Not now.|not yet|Not right now, thanks|later|Maybe later|not today|not this sprint|snooze"
    "|no, not now|no not yet|Sorry, not now|wait, not yet|Good idea, but not now|postpone|hold off for now"
    "|not yet, fix the import first|Not yet - the build is red|let's revisit later|not at the moment",
    "reopen": "Rejected by mistake, please reopen|rejected by accident|Oops, wrong button. Please reopen.|Re-open it"
    "|I changed my mind|I've changed my mind|Sorry, I didn’t mean to reject this|I take that back|Closed by mistake"
    "|My mistake, reopen|Actually, let's reopen this|undo the rejection|I rejected this by mistake|no, reopen"
    "|Rejected accidentally, please reopen|Reject was a mistake. Please reopen|Wrong button, please reopen, thanks!",
    "hurt": "It broke the nightly build|this made latency worse|That backfired|No, it made things worse|it got worse",
    "revert": "revert: just crashes|revert: should not have been merged|revert, now everything fails"
    "|revert: crashes after startup|Revert this, it broke the nightly build|revert it broke the build"
    "|revert because it is slow|Please revert. Nothing works|revert: not working|revert - no logins succeed"
    "|revert: never finishes|revert: 500 errors on login|revert: in production it crashes"
    "|ok, revert|Undo this, too slow"
    "|revert: Monday's build failed|revert: the morning job fails|revert\nfails when the cache is cold"
    "|Roll back: users had to wait 10 seconds|revert: this release crashes|revert (it doubles the cost)",
    "unclear": "ok approve?|yes, approve if the tests pass|ok... approve|ok, approve tomorrow"
    "|yes approve the first half"
    "|approve\n\n> only if the tests pass|approve\n> not the migration|approve\n--\nonly on staging"
    "|approve\n\nThanks,\nAda\n\nPS: not before Monday|approve\n\n-- \nAda\nskip the migration"
    "|approve\nThanks\nTomorrow"
    "|approve\n\nSent from my iPhone so hold it for a day|approve\n> the diff\nwithout this part"
    "|approve\n\nOn Fri, Jan 8, 2027, signoff wrote:\n> a\nnot this part\n> b|approve\nOn staging only"
    "|approve\n\nFrom: signoff\nSent: Friday\n\nthe request\n\nOnly after the freeze|approve:\n> the first hunk",
    "note": "no problem|No problem, thanks|no idea what this does|not sure|no objection"
    "|No objections from me|no worries"
    "|No rush|no need to hurry|No changes needed|no one uses this|nobody asked|not bad|Not bad at all|nothing to add"
    "|stop the cache first and then this is fine|never mind|Never seen this before|No, go ahead|no, that's fine"
    "|No, no objection|no, approve|no wait|No, let me check|No, I meant to approve|nope?|No, really?|not now?"
    "|why not now?|won't fix the flaky test, though|Won't this break the build?|don't forget the docs|Don't worry"
    "|not yet sure|Not yet reviewed|later versions fix this|Later today I will look|Denied requests are logged"
    "|Declined payments went up|Negative numbers break it|not needed?|Yes, no need|no-op|No.1 priority|Notice the cost"
    "|We can reopen this next quarter|Too risky. Reopen if it recurs|Do not reopen"
    "|If it recurs, reopen|Should we reopen?"
    "|sure, approve|looks good, approve|no approve|not ok, approve|yes? approve|ok please approve"
    "|ok if Bob says approve"
    "|revert if it recurs|revert: after the release|revert, when you can|revert: on Monday|revert, in an hour"
    "|revert: next week|revert - at 5pm|revert: 2 days from now|revert, this afternoon|revert, not yet|revert: no"
    "|revert: is it safe?|revert... hmm|revert: it broke, but wait for Bob|revert, unless Bob objects|should we revert"
    "|it broke nothing|Picked up in a PR|> reject\n> too risky|@bob no|duplicate https://example.com/o/r/pulls/3",
}


@pytest.mark.parametrize(
    ("action_type", "body"),
    [(action_type, body) for action_type, bodies in BODIES_BY_ACTION_TYPE.items() for body in bodies.split("|")],
)
def test_reply_is_classified_by_action_type(action_type, body):
    assert parse_comment(body).action_type == action_type


@pytest.mark.parametrize("format_name", EMAIL_FORMATS)
@pytest.mark.parametrize(
    "own_text",
    ["approve", "approve if it is cheap", "no, too risky", "reject", "defer 2 weeks", "revert: slow", "Why?", "thanks"],
)
def test_quote_signature_and_mention_do_not_change_the_result(format_name, own_text):
    assert parse_comment(EMAIL_FORMATS[format_name].format(own_text)) == parse_comment(own_text)


@pytest.mark.parametrize(
    ("body", "expected_reason"),
    [
        ("no, too risky", "too risky"),
        ("No too risky", "too risky"),
        ("Nope — we tried that", "we tried that"),
        ("no thanks, we have one", "we have one"),
        ("Won’t fix: by design", "by design"),
        ("no because it is slow", "because it is slow"),
        ("no\n\nIt is slow", "It is slow"),
        ("Not needed, we have a cache", "Not needed, we have a cache"),
        ("reject\n\n> the agent's text\n\nThis is false", "This is false"),
        ("reject\n--\ntoo risky", "too risky"),
        ("reject: slow\n\n-- \nAda\nThis email is confidential.", "slow"),
        ("revert: crashes after startup", "crashes after startup"),
        ("Revert this, it broke the nightly build", "it broke the nightly build"),
    ],
)
def test_remainder_is_the_reason(body, expected_reason):
    assert parse_comment(body).text == expected_reason


@pytest.mark.parametrize(
    ("body", "expected_days"),
    [
        ("not now, maybe next month", 30),
        ("Not now, ask me again in 2 weeks", 14),
        ("remind me in a week", 7),
        ("snooze for 3 days", 3),
        ("not now, 3 tests fail", None),
    ],
)
def test_inexact_deferral_accepts_a_period(body, expected_days):
    parsed = parse_comment(body)
    assert parsed.action_type == "defer"
    assert parsed.days == expected_days


@pytest.mark.parametrize(
    ("body", "expected_identifier"),
    [
        ("duplicate https://github.com/acme/approvals/issues/12", "#12"),
        ("Duplicate of http://localhost:3000/acme/approvals/issues/12#issuecomment-7.", "#12"),
        ("duplicate: <https://git.example.com/sub/acme/approvals/issues/12>", "#12"),
        ("dupe of [#12](https://github.com/acme/approvals/issues/12), thanks", "#12"),
        ("duplicate\nhttps://linear.app/acme/issue/ENG-12/add-a-cache", "ENG-12"),
        ("duplicate [#13](https://github.com/acme/approvals/issues/12)", None),
    ],
)
def test_duplicate_accepts_an_issue_url(body, expected_identifier):
    assert parse_comment(body).identifier == expected_identifier


@pytest.mark.parametrize(
    "body",
    [
        "revert, right after the demo",
        "revert, ideally tomorrow",
        "revert, next time it fails",
        "revert, in the event that it recurs",
        "revert, Jan 15",
        "Revert, it's slow. But only after the release.",
        "Revert: not sure",
        "approve\n\nFrom: staging\nTo: prod only after Friday",
        "approve\n\nOn Monday 2027-01-11, not before. As Dana wrote:\n> freeze",
        "approve\n> staging only",
        "Sorry, I changed my mind: this is worse than I thought, never do it",
        "Done, asked Bob to do it",
        "skip, I have questions",
        "Skip, we have to discuss",
        "No - good to go",
        "No, nothing to add. approve",
        "Broke it down into two PRs",
    ],
)
def test_qualified_or_misleading_reply_is_not_a_verdict(body):
    assert parse_comment(body).action_type in (ActionType.NOTE, ActionType.UNCLEAR)


@pytest.mark.parametrize(
    "body",
    [
        "Changed my mind, reject: too risky",
        "Hi signoff,\n\nno, too risky",
        "no, too risky\n\nDen fre 8 jan. 2027 kl 15:00 skrev signoff <a@example.com>:\n> The request",
        "no, too risky\n\n---- On Fri, 08 Jan 2027 15:00 signoff wrote ----\n\nThe request",
    ],
)
def test_rejection_is_found_after_a_preamble_or_above_any_mail_header(body):
    parsed = parse_comment(body)
    assert parsed.action_type is Verdict.REJECT
    assert parsed.text == "too risky"
