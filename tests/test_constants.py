"""Each constant that decides a verdict is held by a test, which fails once the constant is four times too lenient.

For a constant that guards against false alarms, lenient means that it guards less.
"""

import importlib
import sys
from functools import partial

import pytest

from tests.compare import test_thresholds as thresholds
from tests.evaluation import test_devices as devices
from tests.evaluation import test_real_casts as casts
from tests.rules import test_correlated_errors as correlated
from tests.rules import test_variances as variances

MORE, LESS = 4, 1 / 4


def every(test):
    """Runs a test for each set of its parameters."""
    (names, rows), *inner = [mark.args for mark in test.pytestmark]
    assert not inner
    return lambda: [test(*row) if isinstance(names, tuple) else test(row) for row in rows]


product = partial(variances.test_a_products_own_error, 1024)
one_sign = partial(variances.test_a_product_inherits_variances_and_more_where_terms_share_a_sign, 0)
equal_terms = every(variances.test_terms_that_are_nearly_equal_lose_a_share_of_their_sum)
near_a_tie = every(variances.test_a_rounding_near_a_tie)
oracle = correlated.test_the_derived_deviation_is_near_the_simulated_one
functions = every(devices.test_a_float32_function_may_be_two_steps_off_and_little_more)
margins = every(thresholds.test_a_simulated_deviation_has_students_margin)
pooling = thresholds.test_variances_are_pooled_only_where_rows_and_columns_describe_them
small = every(thresholds.test_small_elements_are_lost_only_to_errors_of_the_typical_size)
blind = thresholds.test_the_other_route_where_it_says_nothing
isolated = thresholds.test_large_errors_in_few_of_the_sensitive_elements
factor = every(thresholds.test_one_factor_on_the_whole_result)
vanished = every(thresholds.test_a_gradient_that_has_vanished_beside_another)
typical = every(thresholds.test_what_the_dtype_rule_leaves_out_of_the_typical_size)
other_choices = thresholds.test_other_choices_in_much_of_an_output

HELD = {
    "rules.estimate.DEVIATIONS": (MORE, thresholds.test_the_worst_element_and_the_whole_tensor),
    "rules.estimate.BIAS_DEVIATIONS": (LESS, product),
    "rules.accumulation.CHECKPOINTS": (LESS, product),
    "rules.accumulation._WALK": (MORE, product),
    "rules.accumulation._FEWEST_LEVELS": (MORE, variances.test_a_sums_own_error),
    "rules.accumulation._CHANCE_SQUARE": (LESS, one_sign),
    "rules.accumulation.COMMON_SHARE": (MORE, one_sign),
    "rules.casts._OF_TRUNCATION": (
        MORE,
        variances.test_operands_that_are_cut_to_tf32_err_twice_as_much_as_rounded_ones,
    ),
    "rules.functions._WORST_DEVIATIONS": (LESS, functions),
    "rules.functions._ASIN_BIAS": (MORE, devices.test_short_series_pass_and_shorter_ones_fail),
    "rules.functions._ATAN_BIAS": (MORE, devices.test_short_series_pass_and_shorter_ones_fail),
    "rules.functions._ATAN_CLIPPED_AT": (LESS, devices.test_atan_may_clip_its_argument_and_is_accurate_near_zero),
    "rules.functions._ATAN_EXACT_BELOW": (LESS, devices.test_atan_may_clip_its_argument_and_is_accurate_near_zero),
    "rules.functions._HYPOT_BIAS": (MORE, devices.test_hypot_may_keep_its_divisor_from_zero),
    "rules.matmul._FURTHEST_BY_CHANCE": (MORE, variances.test_a_large_product_follows_partial_sums_that_stray),
    "rules.matmul._USUAL_EXCESS": (MORE, variances.test_a_large_product_takes_the_usual_peak),
    "rules.matmul._PRODUCTS_PER_TRUNCATION": (LESS, product),
    "rules.matmul._MEAN_OF_A_WALK": (MORE, product),
    "rules.matmul._LINED_UP_SHARE": (MORE, equal_terms),
    "rules.matmul._MOST_LOST": (MORE, equal_terms),
    "rules.matmul._LEAST_SPREAD": (MORE, equal_terms),
    "rules.matmul._SPREADS_PER_STEP": (LESS, equal_terms),
    "rules.matmul._ONE_SIGN": (LESS, equal_terms),
    "rules.opaque.RUNS": (LESS, devices.test_a_measured_function_may_be_a_few_steps_off),
    "rules.opaque._BACKWARD_ROUNDINGS": (MORE, devices.test_a_measured_function_may_be_a_few_steps_off),
    "rules.ordering.INDEX_DEVIATIONS": (LESS, variances.test_an_index_in_doubt_reaches_its_furthest_rival),
    "rules.ordering._MOST_RIVALS": (LESS, variances.test_an_index_in_doubt_reaches_its_furthest_rival),
    "rules.runs._MEAN_ROUNDING": (LESS, partial(oracle, "many norms in a row")),
    "rules.smooth._LARGEST_WHOLE": (
        LESS,
        variances.test_arithmetic_is_exact_on_the_whole_numbers_that_every_format_holds,
    ),
    "rules.smooth._ROUNDINGS_OF_A_DIVISION": (MORE, variances.test_a_division_may_be_a_reciprocal_and_a_product),
    "rules.steps._EVEN_ODDS": (MORE, near_a_tie),
    "rules.steps._LEAST_ODDS": (MORE, near_a_tie),
    "rules.steps._WIDEST_MEETING": (MORE, thresholds.test_branches_that_lie_apart_allow_nothing_between_them),
    "rules.sums._SHORT": (MORE, variances.test_a_sums_own_error),
    "rules.sums._DRIFTING": (MORE, variances.test_equal_terms_drift),
    "rules.sums._BINADES": (LESS, variances.test_losses_that_cancel_only_in_the_top_binade),
    "rules.ties._WINDOW": (LESS, thresholds.test_many_rivals_for_one_place),
    "evaluation.correlation._DEEPEST": (MORE, partial(oracle, "many norms in a row")),
    "evaluation.correlation._MOST_REJOINS": (MORE, partial(oracle, "an iteration that damps its errors")),
    "evaluation.correlation._ROOM_WHEN_DROWNED": (MORE, correlated.test_a_deep_float32_formula_with_a_16_bit_result),
    "evaluation.formula._MOST_ALTERNATIVES": (LESS, thresholds.test_many_rivals_for_a_choice_that_steers_python),
    "evaluation.identities._FEWEST_ADDITIONS": (LESS, thresholds.test_a_few_additions_are_no_identity),
    "evaluation.measuring._RUNS": (LESS, margins),
    "evaluation.measuring._TINY_GRAPH": (LESS, margins),
    "evaluation.measuring._RUNS_OF_TINY": (LESS, margins),
    "evaluation.measuring._FEWEST_POOLED": (LESS, pooling),
    "evaluation.measuring._MOST_SCATTER": (MORE, pooling),
    "evaluation.measuring._LARGEST_RATIO": (MORE, pooling),
    "evaluation.measuring._LEAST_SCATTER": (LESS, pooling),
    "evaluation.outputs._ODDS_OF_A_FALSE_ALARM": (LESS, every(thresholds.test_the_margin_grows_with_the_tensor)),
    "evaluation.real_casts._LONGEST_RESIDUE": (LESS, every(casts.test_the_residue_of_a_rounding)),
    "evaluation.rms.RMS_LIMIT": (MORE, thresholds.test_the_worst_element_and_the_whole_tensor),
    "evaluation.rms._UNLIKELY": (MORE, correlated.test_the_errors_of_a_few_rows_may_all_be_large),
    "evaluation.rms._ERRORS_PER_SHARED": (LESS, correlated.test_the_errors_of_a_few_rows_may_all_be_large),
    "evaluation.shifts._CANCELLED": (LESS, correlated.test_a_maximum_cancels_through_a_constant_of_seven_digits),
    "evaluation.simulation._SHARE_OF_FLIPS": (MORE, correlated.test_casts_that_a_kernel_may_skip),
    "standards.derived.LEAST_DEVIATION": (
        MORE,
        thresholds.test_no_deviation_counts_as_more_than_half_a_step_for_its_formats_sake,
    ),
    "standards.by_dtype.MASK_BELOW": (MORE, typical),
    "standards.by_dtype._GAP": (MORE, typical),
    "standards.by_dtype._ONE_IN": (LESS, typical),
    "compare.emptiness._MOST_UNJUDGED": (MORE, thresholds.test_an_output_that_is_mostly_unjudged),
    "compare.lost_parts._LOST": (MORE, thresholds.test_a_run_of_lost_elements),
    "compare.lost_parts._WINDOW": (MORE, thresholds.test_a_run_of_lost_elements),
    "compare.lost_parts._MOST_LOST": (MORE, thresholds.test_scattered_lost_elements),
    "compare.lost_parts.SMALL": (MORE, small),
    "compare.lost_parts._NOISE": (MORE, small),
    "compare.lost_parts._SHORTEST_RUN": (MORE, thresholds.test_a_run_of_lost_elements),
    "compare.second_chance._MOST_BLIND": (MORE, blind),
    "compare.second_chance._NEARLY_ALL": (MORE, blind),
    "compare.second_chance._INTACT": (MORE, blind),
    "compare.second_chance._FEW_STEPS": (MORE, thresholds.test_the_steps_of_a_coarse_format_are_not_a_destroyed_result),
    "compare.second_chance._RARE": (LESS, isolated),
    "compare.second_chance._FAR_BEYOND": (MORE, isolated),
    "compare.other_choices._MOST_CHOICES": (LESS, thresholds.test_many_rivals_for_one_place),
    "compare.other_choices._MOST_OTHER": (MORE, partial(other_choices, False, 32, "error")),
    "compare.other_choices._MOST_OTHER_INDICES": (MORE, partial(other_choices, True, 32, "error")),
    "compare.other_choices._FEWEST_DECISIONS": (MORE, partial(other_choices, True, 32, "error")),
    "compare.findings.refutation._MOST_CONSTANTS": (MORE, factor),
    "compare.findings.refutation._LEFT": (LESS, thresholds.test_an_edit_beside_some_noise),
    "compare.findings.refutation._FEWEST_MISSES": (MORE, thresholds.test_an_edit_that_shows_in_few_elements),
    "compare.findings.refutation._FEWEST_ERRORS": (MORE, thresholds.test_an_edit_beside_some_noise),
    "compare.findings.refutation._EQUALLY_GOOD": (MORE, thresholds.test_a_constant_that_is_not_quite_the_rounded_one),
    "generate.evaluate._VANISHED": (MORE, vanished),
    "generate.evaluate._RESIDUE": (MORE, vanished),
    "generate.agreement._NEAR": (MORE, thresholds.test_a_16_bit_recording_that_is_a_few_allowances_off),
}


@pytest.mark.parametrize("constant", HELD)
def test_a_lenient_constant_fails_a_test(constant, monkeypatch):
    (times, test), (path, name) = HELD[constant], constant.rsplit(".", 1)
    home = importlib.import_module(f"goldenctl.{path}")
    value = getattr(home, name)
    lenient = type(value)(value * times) if value * times >= 1 else value * times
    importers = [module for key, module in sys.modules.items() if key.startswith("goldenctl.") and name[0] != "_"]
    for module in (home, *importers):
        if vars(module).get(name) is value:
            monkeypatch.setattr(module, name, lenient)
    monkeypatch.setattr("goldenctl.fusing.fused.SMALLEST", 1 << 60)  # A traced loop would keep the constant.
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        test()
