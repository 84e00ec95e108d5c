from knockon.studies.notes import format_ranking_note
from knockon.studies.rankings import RankingReversal, RmseWin, find_ranking_reversal

OLS_WIN = RmseWin("direct", winner="ols", loser="ipw")


def test_find_ranking_reversal_ignores_ties_and_other_contrasts():
    wins = {"trees": {OLS_WIN}, "wgan": set(), "ddpm": {RmseWin("global", winner="ipw", loser="ols")}}
    reversal = find_ranking_reversal("direct", wins)
    assert reversal is None
    assert "no generator clearly reverses" in format_ranking_note("jobs", "direct", reversal)


def test_find_ranking_reversal_opposite_wins_are_reported():
    wins = {"trees": {OLS_WIN}, "wgan": {RmseWin("direct", winner="ipw", loser="ols")}}
    reversal = find_ranking_reversal("direct", wins)
    assert reversal == RankingReversal(OLS_WIN, "trees", "wgan")
    assert "ols beats ipw under trees, and loses under wgan" in format_ranking_note(
        "jobs", "direct", reversal
    )
