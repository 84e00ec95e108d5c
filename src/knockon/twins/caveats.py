"""The text of the caveats on a twin's effects."""

from knockon.twins.identification import IdentificationDiagnostic, Limitation

CONFOUNDING_CAVEAT = (
    "Treatment depends on the covariates. The twin's effects assume that nothing else confounds it."
)
TEMPLATE_BY_LIMITATION = {
    Limitation.NO_TREATMENT: (
        "The twin was fitted without a treatment, so its effects are zero by construction."
    ),
    Limitation.CONSTANT_OUTCOME: "The twin's outcome never varies, so its effects are zero by construction.",
    Limitation.COLLINEAR_EXPOSURE: (
        "In the training data a unit's own treatment almost determines its neighbours'. How the twin divides "
        "the effect between them is arbitrary, and so is its truth under any other design."
    ),
    Limitation.CLUSTERED_TREATMENT: (
        "Whole clusters were treated, so the data cannot tell a unit's own treatment from the others'. "
        "The twin gives own treatment the whole effect, so under another design only its global effect "
        "is sound."
    ),
    Limitation.EXTRAPOLATED_SHARE_RESPONSE: (
        "Groups had {share_range} of their units treated. "
        "Beyond the arms' shares, as for the global effect, the twin extrapolates a line."
    ),
    Limitation.CLIPPED_SHARE_RESPONSE: (
        "Groups had {share_range} of their units treated. "
        "The twin's response to that share is flat beyond them, which limits its global effect."
    ),
    Limitation.NO_GROUP_SPILLOVER: (
        "The twin has no spillover within groups: these data show none, or could not show one. "
        "If groups were randomized to treated shares, run `study` with `design=TwoStage(...)`."
    ),
}


def format_caveats(diagnostic: IdentificationDiagnostic, is_confounded: bool) -> tuple[str, ...]:
    """Return the caveats to store in the twin."""
    caveats = []
    if is_confounded:
        caveats.append(CONFOUNDING_CAVEAT)
    if diagnostic.limitation:
        share_range = f"{diagnostic.min_treated_share:.0%} to {diagnostic.max_treated_share:.0%}"
        caveats.append(TEMPLATE_BY_LIMITATION[diagnostic.limitation].format(share_range=share_range))
    return tuple(caveats)
