import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import linalg, stats
from statsmodels.stats.multitest import multipletests

from bids_cnn.stats.regression import Design, design_matrix, regress


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame({"age": rng.uniform(20, 80, 40), "site": rng.choice(list("abc"), 40)})
    patient = np.arange(40) < 12
    outcomes = rng.normal(size=(40, 6)) * (1 + patient[:, None]) + 0.05 * covariates[["age"]].to_numpy()
    return outcomes, patient.astype(float), covariates


def test_estimates_and_errors_are_statsmodels_hc2(study):
    outcomes, patient, covariates = study
    found = regress(outcomes, patient, design_matrix(covariates))
    for column, outcome in enumerate(outcomes.T):
        table = covariates.assign(y=outcome, patient=patient)
        fit = sm.OLS.from_formula("y ~ patient + age + I(age**2) + site", table).fit(cov_type="HC2")
        assert found.estimate[column] == pytest.approx(fit.params["patient"])
        assert found.se[column] == pytest.approx(fit.bse["patient"])
        assert found.residual_sd[column] == pytest.approx(np.sqrt(fit.scale))
    np.testing.assert_allclose(found.q, multipletests(found.p, method="fdr_bh")[1])


def test_two_groups_alone_give_welchs_test(study):
    outcomes, patient, _ = study
    outcomes = outcomes * (1 + 2 * patient[:, None])
    found = regress(outcomes, patient)
    welch = stats.ttest_ind(outcomes[patient == 1], outcomes[patient == 0], equal_var=False)
    np.testing.assert_allclose(found.p, welch.pvalue)
    np.testing.assert_allclose([found.ci_low, found.ci_high], welch.confidence_interval())


def test_matched_pairs_give_the_paired_test(study):
    outcomes = study[0]
    found = regress(outcomes, np.repeat([1, 0], 20), families=np.tile(np.arange(20), 2))
    paired = stats.ttest_rel(outcomes[:20], outcomes[20:])
    np.testing.assert_allclose(found.t, paired.statistic)
    np.testing.assert_allclose(found.p, paired.pvalue, atol=0.01)


def test_families_of_several_sizes_give_the_textbook_cr2(study):
    outcomes, patient, covariates = study
    families = np.random.default_rng(1).integers(0, 18, 40)
    design = np.column_stack([patient, np.ones(40), design_matrix(covariates)])
    inverse = np.linalg.pinv(design)
    residual_maker = np.eye(40) - design @ inverse
    variance = 0
    for family in np.unique(families):
        rows = families == family
        adjustment = np.linalg.inv(linalg.sqrtm(residual_maker[np.ix_(rows, rows)]))
        variance += (inverse[0, rows] @ adjustment @ residual_maker[rows] @ outcomes) ** 2
    np.testing.assert_allclose(regress(outcomes, patient, design[:, 2:], families).se, np.sqrt(variance))


def test_people_with_a_missing_value_are_left_out_of_what_they_lack(study):
    outcomes, patient, covariates = study
    covariates.loc[0, "age"] = np.nan
    covariates.loc[1, "site"] = None
    outcomes[2, 0] = np.nan
    confounds = design_matrix(covariates)
    found = regress(outcomes, patient, confounds)
    assert found.people.tolist() == [37, 38, 38, 38, 38, 38]
    assert found.p[0] == pytest.approx(regress(outcomes[3:], patient[3:], confounds[3:]).p[0])
    assert found.p[1] == pytest.approx(regress(outcomes[2:], patient[2:], confounds[2:]).p[1])


def test_redundant_confounds_and_their_units_change_nothing(study):
    outcomes, patient, covariates = study
    confounds = design_matrix(covariates)
    more = np.column_stack([confounds * [1e9, 1, 1, 1e-6], confounds[:, 0] - confounds[:, 2], np.full(40, 0.1)])
    np.testing.assert_allclose(regress(outcomes, patient, more).p, regress(outcomes, patient, confounds).p)


def test_what_a_design_cannot_tell_is_nan(study):
    outcomes, patient, _ = study
    assert np.isnan(regress(outcomes, patient, 1 - patient[:, None]).p).all()
    assert np.isnan(regress(outcomes, np.arange(40) == 0).p).all()
    assert np.isnan(regress(outcomes, patient, families=np.where(patient, 99, np.arange(40))).p).all()
    assert np.isnan(regress(np.full((40, 1), 0.1), patient).table()[["p", "q", "ci_low"]]).all(axis=None)
    assert np.isnan(regress(np.full((40, 1), np.nan), patient).p).all()


def test_a_level_that_the_design_never_met_is_missing(study):
    new = pd.DataFrame({"age": [50.0, 50.0], "site": ["a", "z"]})
    assert np.isnan(Design.of(study[2]).matrix(new)).any(axis=1).tolist() == [False, True]


def test_cautious_degrees_of_freedom_are_no_more_than_those_of_the_typical_outcome(study):
    patient = study[1]
    outcomes = np.random.default_rng(2).normal(size=(40, 101)) * (1 + patient[:, None])
    own = regress(outcomes, patient).df
    np.testing.assert_allclose(regress(outcomes, patient, cautious=True).df, np.minimum(own, np.median(own)))
