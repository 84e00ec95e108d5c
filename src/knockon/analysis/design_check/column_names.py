"""What a column's name suggests about its part in an experiment. A name only selects columns to test."""

import re

_DESIGN = (
    r"block(s|ing)?|blk|strat(a|um|as|ification)?|clust(er)?s?|pairs?|triplets?|quads?|psu|risk ?set|"
    r"(rand\w*|assignment|sampling) unit"
)
_GROUP = (
    r"group|grp|cell|site|school|sch|class(room)?|section|teacher|campus|household|hh|hhld|compound|"
    r"vill(age)?|hamlet|community|neighbou?rhood|ward|tract|precinct|parish|locality|town|city|municipality|"
    r"county|(sub ?)?district|region|province|state|country|zone|ea|zip|geo|location|agency|department|"
    r"cent(er|re)|cohort|batch"
)
_GROUP_OR_OUTCOME = (
    r"match|lottery|course|college|family|couple|market|store|shop|firm|branch|office|team|clinic|hospital|"
    r"facility|practice"
)
_OCCASION = r"wave|round|session"
_PERSON = (
    r"unit|person|individual|indiv|ind|pupil|student|stu|child|kid|respondent|resp|subject|subj|participant|"
    r"patient|user|customer|client|member|worker|employee|farmer|voter|applicant|beneficiary|case|e ?mail"
)
_ID = r"(u?id|ids|identifier)"
_LABEL = rf"({_ID}|code|key|no|nr|num|number|name|index|idx|label|var|fe)"
_QUALIFIER = r"(rand(om(i[sz](ation|ed))?)?|matched|sampling|baseline|natural|unique|study|survey)"
_VERSION = r"(final|new|old|orig(inal)?|v|group|grp|assigned)"
_ASSIGNED = (
    r"\b(treat\w*|trt|arm|assigned|condition|variant|dose|sat(uration)?|intensity|share|pct|program\w*)\b"
)


def _split_words(name: str) -> str:
    """The lower-case words of a name, without numbers: `villageID_2019` gives "village id"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _names_one_of(nouns: str, name: str) -> bool:
    """Whether the whole name is a noun, as in `school` or `id_school`, but not `school_attendance`."""
    return bool(re.fullmatch(rf"(({_QUALIFIER}|{_LABEL}) ?)?({nouns})( ?{_LABEL})?", _split_words(name)))


def is_arm_name(name: str) -> bool:
    """Whether the column may record an assignment, as `saturation` or `treatment_group` do."""
    return bool(re.search(_ASSIGNED, _split_words(name)))


def is_design_name(name: str) -> bool:
    """Whether the name has a term of experimental design, such as block, stratum or cluster."""
    words = _split_words(name)
    if re.search(rf"\b({_DESIGN}){_LABEL}?( ({_LABEL}|{_QUALIFIER}|{_VERSION}))*$", words):
        return True  # what follows the term decides: `treatment_block` is a block, `block_treatment` is not
    return bool(re.match(r"strat(a|um)\b", words) or _names_one_of(_DESIGN, name)) and not is_arm_name(name)


def is_group_name(name: str) -> bool:
    """Whether the column may hold sets of different units, within which ids could restart."""
    return is_design_name(name) or _names_one_of(f"{_GROUP}|{_GROUP_OR_OUTCOME}", name)


def is_outcome_name(name: str) -> bool:
    """Whether a yes/no column of this name, such as `hospital`, is likelier an outcome than two groups."""
    return bool(re.fullmatch(f"{_GROUP_OR_OUTCOME}|session", _split_words(name)))


def is_occasion_name(name: str) -> bool:
    """Whether the column may hold either batches of units or repeated visits to them."""
    return _names_one_of(_OCCASION, name)


def is_person_name(name: str) -> bool:
    """Whether the column should identify one unit, as `id` or `pupil_id` do."""
    return _names_one_of(rf"{_PERSON}|[ps]?{_ID}", name) and not is_design_name(name)


def is_id_name(name: str) -> bool:
    """Whether the column identifies something, be it a unit or a set of them."""
    return bool(re.search(rf"\b{_ID}\b", _split_words(name))) and not is_arm_name(name)


def is_label_name(name: str) -> bool:
    """Whether the column may identify something: an id, or a code, key, number or name."""
    return bool(
        re.search(rf"\b({_LABEL}|record|serial|ssn|phone|folio)\b|id$", _split_words(name))
    ) and not is_arm_name(name)


def is_eligibility_name(name: str) -> bool:
    return bool(
        re.search(r"elig|enter|entrant|consent|appli|qualif|shortlist|lottery|random", name.casefold())
    )


def is_take_up_name(name: str) -> bool:
    return bool(re.search(r"receiv|take.?up|uptake|took|compli|attend|adopt", name.casefold()))
