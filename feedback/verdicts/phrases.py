"""The phrase table of the comment grammar, and the functions that look text up in it.

Phrases are separated by `|`. Matching ignores case, and apostrophes may be straight, curly or missing. `*` matches any
word characters.
"""

import re
from enum import Enum
from functools import cache
from typing import NamedTuple


class Phrase(Enum):
    """A class of interchangeable phrases."""

    # Commands that start work. Each phrase must be unambiguous.
    APPROVE = "approve|approved|lgtm|i approve"
    RETRY = "retry"
    REVERT = "revert|undo|rollback|roll back|roll it back|roll this back|roll that back"
    DONE = "done|all done|it's done"
    SKIP = "skip|skipped"

    # Other keywords.
    REJECT = "reject|rejected|i reject"
    ABANDON = "abandon"
    DEEPEN = "deepen|re-evaluate|reevaluate"
    REDIRECT = "redirect"
    DEFER = "defer|deferred"
    REOPEN = "reopen|re-open"
    DUPLICATE = "duplicate|dupe|dup"
    HELPED = "helped|helps|worked great|works great|worked well|works well|worked nicely|works nicely"
    HURT = "hurt|hurts"

    # Inexact commands, which only stop work and are reversible.
    NO = (
        "no|nope|nah|no way|no go|nack|never|negative|absolutely not|definitely not|certainly not|deny|denied|decline"
        "|declined|declining|rejecting|refuse|refused|veto|vetoed|not approved|not approving|disapprove|won't fix"
        "|wontfix|will not fix|won't do|will not do|not doing|not going to do|don't|don't do|do not do|let's not"
        "|let's not do|rather not|i'd rather not|i'll pass|hard pass|drop it|drop this|forget it|not planned"
    )
    NO_WITH_REASON = (
        "no need|not needed|not necessary|not interested|not worth it|not worth doing|not for us|bad idea"
        "|not a good idea|don't want|do not want|don't need|do not need|out of scope|don't think so"
    )
    NOT_NOW = (
        "not now|not yet|not just yet|not quite yet|not right now|not just now|not for now|not today|not this time"
        "|not at the moment|not at this time|not this week|not this month|not this sprint|not this quarter|later"
        "|maybe later|perhaps later|another time|some other time|maybe another time|postpone|postponed|snooze"
        "|deferring|park it|park this|hold off|remind me|remind me later|ask me later|ask me again|ask again"
        "|ask again later|ask me again later|revisit|revisit later|try again later"
    )
    UNDO_VERDICT = (
        "rejected by mistake|rejected by accident|rejected in error|rejected * by mistake|rejected * * by mistake"
        "|rejected * by accident|rejected accidentally|rejected the wrong one|rejected the wrong issue"
        "|accidentally rejected|closed by mistake|closed by accident|closed this by mistake|canceled by mistake"
        "|cancelled by mistake|deferred by mistake|didn't mean to reject|did not mean to reject|didn't mean to close"
        "|didn't mean to cancel|changed my mind|take that back|take it back|unreject|un-reject|undo the rejection"
        "|undo my rejection|reopening|open it again|open this again|bring it back|bring this back"
    )
    MADE_WORSE = (
        "made it worse|made things worse|made everything worse|makes it worse|makes things worse|makes everything worse"
        "|made it much worse|made things much worse|made it a lot worse|made things a lot worse|made * worse"
        "|makes * worse|worse|is worse|it's worse|got worse|broke|backfired|regressed|caused a regression"
    )

    # Words that may precede a command.
    YES = "yes|yeah|yep|yup"
    OK = "ok|okay"
    PLEASE = "please|pls"
    INTERJECTION = (
        "sorry|oops|whoops|oh|ah|hm|hmm|hmmm|um|ugh|well|actually|honestly|wait|hold on|hang on|hi|hey|hello|but"
        "|god|gosh|omg|heck|hell|hi signoff|hey signoff|hello signoff"
        "|on second thought|on second thoughts|sadly|unfortunately|i|we|i've|i'm|we're|let's"
    )
    SUBJECT = "it|this|that|the change|this change|has|really|definitely|actually|sadly|unfortunately"

    # Words that may follow a command.
    FILLER = (
        "it|this|that|this one|that one|this card|this issue|this step|this idea|this change|that change|the change"
        "|this commit|that commit|the commit|please|pls|again|now|already|a lot|a bit|a little|so much|lots"
    )
    FOR_NOW = "for now|for later|until later|till later"
    BECAUSE = "because|since|it broke|it breaks|it crashes|too|way too|it's too|it is too|this is too|that's too"
    REMARK_START = "as|not needed|no need|wrong|i|we"
    PLURAL_NOUN = "ideas|proposals|calls|requests|changes|items|ones|cards|jobs"
    NOTHING = "no|not|nobody|nothing|no one|less"
    THANKS = (
        "thanks|thank you|many thanks|thanks a lot|thanks so much|thanks very much|thanks again|thank you so much"
        "|thank you very much|thank you again|thx|ty|cheers"
    )
    AGREEMENT = (
        "nice|good|great|excellent|perfect|awesome|cool|brilliant|nice work|good work|great work|excellent work"
        "|nice job|good job|great job|nice catch|good catch|great catch|nice idea|good idea|great idea|excellent idea"
        "|nice find|good find|great find|nice one|good one|good stuff|great stuff|good luck|well done|love it"
        "|looks good|looks great|looks fine|sounds good|sounds great|sounds fine|looks good to me|looks great to me"
        "|looks fine to me|sounds good to me|sounds fine to me|appreciated|much appreciated|ship it|yes please|sure"
        "|agree|agreed|i agree|+1|go ahead|go for it|let's go|let's do it|do it|proceed|please do it|please proceed"
        "|please do|all good|danke|merci|gracias|grazie|obrigado|obrigada"
    )
    NO_OBJECTION = (
        "no problem*|no objection*|no worries|no concerns|no issues|not a problem|it's fine|it is fine|that's fine"
        "|that is fine|this is fine|it's ok|that's ok|it's good|it works|you're right|you are right|keep it"
        "|good to go|nothing to add|nothing else|no questions|no changes|no comments"
    )
    VALEDICTION = (
        "best|regards|best regards|kind regards|warm regards|best wishes|all the best|sincerely|br|thanks and regards"
    )

    # Words that qualify a command.
    CONDITION = (
        "if|unless|only|but|except|provided|providing|assuming|as long as|so long as|in case|should it|pending"
        "|subject to|depending|on condition|on the condition|once|when|whenever|after|before|until|till|as soon as"
        "|as needed|maybe|perhaps|possibly|probably|or|half|partly|partially"
        "|just the|just this|just that|just on|just for"
        "|in the event|next time|the next time|any time|every time|the moment|not sure|unsure|i'm not sure"
        "|just in|just one|should this|should the|should you|should we"
    )
    TIME = (
        "later|soon|tomorrow|tonight|today|eventually|sometime|someday|overnight|first thing|monday|tuesday|wednesday"
        "|thursday|friday|saturday|sunday|morning|afternoon|evening|noon|midnight|weekend|eod|end of|january|february"
        "|march|april|june|july|august|september|october|november|december"
        "|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec"
    )
    ADVERB = "right|straight|directly|immediately|shortly|ideally|preferably|just|really|but|and"
    LATER_CONDITION = "only after|only if|only when|only once|only on|not before|not until|not till|do it after"
    TIME_PREFIX = "on|in|at|by|during|over|around|within|next|this|the|a|an|few|couple of|one|two|three|not"
    TIME_UNIT = "min|mins|minute*|hour*|day|days|week*|month*|quarter|year*|sprint|release|deploy|bit|while|moment"
    HOLD = (
        "wait|no wait|hold|hang on|not yet|not now|never mind|nevermind|kidding|just kidding|scratch that|don't revert"
        "|do not revert|keep it|leave it"
    )
    NOT_A_REASON = (
        "don't do|do not do|nope|nah|not needed|not necessary|no need|unnecessary|already done|already did|done"
        "|already reverted|i'll|i will|i did|i already|i can do|we'll|we will|let me|i think not|by hand|myself"
        "|keep the|leave the"
    )
    NEGATION = "no|not|never|don't|do not|actually"
    INSTRUCTION = "please|skip|keep|leave|use|exclude|without|make sure|check|run|do|first|instead|remove|add|test"
    QUALIFIER = (
        "but|except|if|unless|until|once|when|after|before|later|tomorrow|soon|yet|for now|wait|hold|maybe|only|no|not"
        "|nope|never|half|part|partly|partially|rest|almost|nearly|mostly|still|will|think|guess|stop*|cancel*|abort*"
        "|wrong|fail*|error*|broke*|crash*|*n't|dont|didnt|*'ll"
        "|ask*|told|assigned|delegated|scheduled|requested|planned|started|question*|discuss*|to do|need to"
    )
    SPLITS_WORK = "it down|this down|it up|this up|it into|this into|down|up"
    DENIES_HELP = "but|worse|hurt|hurts|broke*"
    WORK_REPORT = "*ed|did|done|made|ran|set|sent|put|took|built|gave|is|are|it's|has|have|good|in the"
    SKIP_REASON = (
        "no need|not needed|not necessary|not required|not relevant|not applicable|no longer need*|no longer necessary"
        "|no longer required|no longer relevant|no longer applicable|don't need|doesn't need|do not need|don't apply"
        "|doesn't apply|do not apply|unnecessary|irrelevant|n/a|already|we have|i have"
    )

    # Words that characterise a note.
    VERDICT_WORD = "approv*|aprov*|reject*|rejct*|defer*|deepen|reopen|duplicate|deny|denied|declin*|cancel*|nope|nah"
    RETRACTION = (
        "reopen|re-open|undo|meant to|i meant|after all|by mistake|by accident|take it back|take that back"
        "|want to reject|want to approve|like to reject|like to approve|changed my mind"
    )
    MISTAKE = "mistake*|accident*|in error|misclick*|wrong button|wrong label|wrong one|wrong issue"
    OBJECTION = "wait|stop|halt|abort|cancel|hold on|hold off|hang on|wrong|mistake|oops|don't|do not|never mind"
    MANUAL_WORK = (
        "pr|mr|pull request|merge request|picked up|picking up|pick* * up|on it|by hand|manually|myself|ourselves"
        "|merged|implement*|shipped|deployed|landed|committed|commit|done|did it|did this|applied|fixed|i'll do"
        "|i'll take|i will do|doing it|doing this|working on|taking this|handl*"
    )
    MENTIONS_REVERT = "revert*|undo*|rollback|roll* back|roll* * back|back out"
    COUNTER_QUESTION = (
        "what's|what do|what does|what did|what is|what are|what should|what would|what can|what will|why do|why does"
        "|why did|why is|why are|why should|why would|how do|how does|how did|how is|how are|how should|how would"
        "|how can|how will|which is|which are|which do|which should|which would|who's|who is|who should|where's"
        "|where is|where do|where should|i don't understand|i do not understand|i don't follow|i don't get it"
        "|not sure what|i'm not sure what|can you explain|could you explain|can you clarify|could you clarify"
    )
    DELAY = (
        "hold on|hang on|let me think|let me check|let me ask|let me see|let me get back|one sec*|one moment|one min*"
        "|just a sec*|just a moment|just a min*|give me a sec*|give me a moment|give me a min*|i'll get back"
        "|i'll check|i'll think|i'll ask|good question|great question|tough one|thinking"
    )
    AUTOMATIC_REPLY = (
        "i am out of office|i'm out of office|i am out of the office|i'm out of the office|i am currently out of"
        "|i'm currently out of|i am on leave|i am on vacation|i am currently away|automatic reply|auto-reply|autoreply"
        "|access to email|access to my email"
    )
    HESITATION = "hm|hmm*"


class PhraseMatch(NamedTuple):
    phrase: Phrase
    remainder: str  # the text after the phrase


def match_phrase(text: str, *phrases: Phrase) -> PhraseMatch | None:
    """Return the longest of `phrases` with which `text` starts, after any spaces, or None if there is none."""
    text = text.lstrip(" \t")
    matches = [
        PhraseMatch(phrase, text[match.end() :]) for phrase in phrases if (match := compile_phrase(phrase).match(text))
    ]
    return min(matches, key=lambda match: len(match.remainder), default=None)


def contains_phrase(text: str, *phrases: Phrase) -> bool:
    return any(compile_phrase(phrase).search(text) for phrase in phrases)


def strip_phrases(text: str, *phrases: Phrase, separators: str = " ", limit: int = 8) -> str:
    """Return the text after at most `limit` leading `phrases`, each of which may follow `separators`."""
    for _ in range(limit):
        if (match := match_phrase(text.lstrip(separators), *phrases)) is None:
            break
        text = match.remainder
    return text


@cache
def compile_phrase(phrase: Phrase) -> re.Pattern[str]:
    """Return the pattern that matches any entry of `phrase` as whole words, preferring the longest."""
    entries = (
        re.escape(entry).replace("'", "['’‘`]" if "*" in entry else "['’‘`]?").replace(r"\*", r"\w*")
        for entry in sorted(phrase.value.split("|"), key=len, reverse=True)
    )
    return re.compile(rf"(?<!\w)(?:{'|'.join(entries)})(?![\w'’/]|[-.]\w)", re.IGNORECASE)
