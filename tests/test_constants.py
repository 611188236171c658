"""Each constant that decides a verdict is held by a test, which fails once the constant is four times too lenient.

For a constant that guards against false alarms, lenient means that it guards less.
"""

import importlib
import sys
from functools import partial

import pytest

from tests.model import test_correlated_errors as correlated
from tests.model import test_devices as devices
from tests.model import test_real_casts as casts
from tests.model import test_variances as variances
from tests.verdict import test_thresholds as thresholds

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
    "model.rules.estimate.DEVIATIONS": (MORE, thresholds.test_the_worst_element_and_the_whole_tensor),
    "model.rules.estimate.BIAS_DEVIATIONS": (LESS, product),
    "model.rules.accumulation.CHECKPOINTS": (LESS, product),
    "model.rules.accumulation._WALK": (MORE, product),
    "model.rules.accumulation._FEWEST_LEVELS": (MORE, variances.test_a_sums_own_error),
    "model.rules.accumulation._CHANCE_SQUARE": (LESS, one_sign),
    "model.rules.accumulation.COMMON_SHARE": (MORE, one_sign),
    "model.rules.casts._OF_TRUNCATION": (
        MORE,
        variances.test_operands_that_are_cut_to_tf32_err_twice_as_much_as_rounded_ones,
    ),
    "model.rules.function_errors._WORST_DEVIATIONS": (LESS, functions),
    "model.devices.ASIN_BIAS": (MORE, devices.test_short_series_pass_and_shorter_ones_fail),
    "model.devices.ATAN_BIAS": (MORE, devices.test_short_series_pass_and_shorter_ones_fail),
    "model.devices.ATAN_CLIPPED_AT": (
        LESS,
        devices.test_atan_may_clip_its_argument_and_is_accurate_near_zero,
    ),
    "model.devices.ATAN_EXACT_BELOW": (
        LESS,
        devices.test_atan_may_clip_its_argument_and_is_accurate_near_zero,
    ),
    "model.devices.HYPOT_BIAS": (MORE, devices.test_hypot_may_keep_its_divisor_from_zero),
    "model.rules.matmul._FURTHEST_BY_CHANCE": (MORE, variances.test_a_large_product_follows_partial_sums_that_stray),
    "model.rules.matmul._USUAL_EXCESS": (MORE, variances.test_a_large_product_takes_the_usual_peak),
    "model.devices.PRODUCTS_PER_TRUNCATION": (LESS, product),
    "model.rules.matmul._MEAN_OF_A_WALK": (MORE, product),
    "model.rules.matmul._LOSS_OF_EQUAL_TERMS": (MORE, equal_terms),
    "model.rules.matmul._MOST_LOST": (MORE, equal_terms),
    "model.rules.matmul._LEAST_SPREAD": (MORE, equal_terms),
    "model.rules.matmul._SPREADS_PER_STEP": (LESS, equal_terms),
    "model.rules.matmul._ONE_SIGN": (LESS, equal_terms),
    "model.rules.opaque.RUNS": (LESS, devices.test_a_measured_function_may_be_a_few_steps_off),
    "model.rules.opaque._BACKWARD_ROUNDINGS": (MORE, devices.test_a_measured_function_may_be_a_few_steps_off),
    "model.rules.ordering.INDEX_DEVIATIONS": (LESS, variances.test_an_index_in_doubt_reaches_its_furthest_rival),
    "model.rules.ordering._MOST_RIVALS": (LESS, variances.test_an_index_in_doubt_reaches_its_furthest_rival),
    "model.rules.perturbation._MEAN_ROUNDING": (LESS, partial(oracle, "many norms in a row")),
    "model.rules.smooth._LARGEST_WHOLE": (
        LESS,
        variances.test_arithmetic_is_exact_on_the_whole_numbers_that_every_format_holds,
    ),
    "model.devices.ROUNDINGS_OF_A_DIVISION": (MORE, variances.test_a_division_may_be_a_reciprocal_and_a_product),
    "model.rules.nonsmooth._EVEN_ODDS": (MORE, near_a_tie),
    "model.rules.nonsmooth._LEAST_ODDS": (MORE, near_a_tie),
    "model.rules.nonsmooth._WIDEST_MEETING": (MORE, thresholds.test_branches_that_lie_apart_allow_nothing_between_them),
    "model.rules.sums._SHORT": (MORE, variances.test_a_sums_own_error),
    "model.rules.sums._DRIFTING": (MORE, variances.test_equal_terms_drift),
    "model.rules.sums._BINADES": (LESS, variances.test_losses_that_cancel_only_in_the_top_binade),
    "model.rules.topk_ties._WINDOW": (LESS, thresholds.test_many_rivals_for_one_place),
    "model.correlation._DEEPEST": (MORE, partial(oracle, "many norms in a row")),
    "model.correlation._MOST_REJOINS": (MORE, partial(oracle, "an iteration that damps its errors")),
    "model.correlation._ROOM_WHEN_DROWNED": (MORE, correlated.test_a_deep_float32_formula_with_a_16_bit_result),
    "model.formula._MOST_ALTERNATIVES": (LESS, thresholds.test_many_rivals_for_a_choice_that_steers_python),
    "model.identities._FEWEST_ADDITIONS": (LESS, thresholds.test_a_few_additions_are_no_identity),
    "engine.measurement._RUNS": (LESS, margins),
    "engine.measurement._TINY_GRAPH": (LESS, margins),
    "engine.measurement._RUNS_OF_TINY": (LESS, margins),
    "engine.measurement._FEWEST_POOLED": (LESS, pooling),
    "engine.measurement._MOST_SCATTER": (MORE, pooling),
    "engine.measurement._LARGEST_RATIO": (MORE, pooling),
    "engine.measurement._LEAST_SCATTER": (LESS, pooling),
    "verdict.allowances.outputs._ODDS_OF_A_FALSE_ALARM": (
        LESS,
        every(thresholds.test_the_margin_grows_with_the_tensor),
    ),
    "model.rewrites.real_casts._LONGEST_RESIDUE": (LESS, every(casts.test_the_residue_of_a_rounding)),
    "verdict.allowances.rms_limit.RMS_LIMIT": (MORE, thresholds.test_the_worst_element_and_the_whole_tensor),
    "verdict.allowances.rms_limit._UNLIKELY": (MORE, correlated.test_the_errors_of_a_few_rows_may_all_be_large),
    "verdict.allowances.rms_limit._ERRORS_PER_SHARED": (
        LESS,
        correlated.test_the_errors_of_a_few_rows_may_all_be_large,
    ),
    "model.rewrites.max_subtraction._CANCELLED": (
        LESS,
        correlated.test_a_maximum_cancels_through_a_constant_of_seven_digits,
    ),
    "model.simulation._SHARE_OF_FLIPS": (MORE, correlated.test_casts_that_a_kernel_may_skip),
    "verdict.standards.derived.LEAST_DEVIATION": (
        MORE,
        thresholds.test_no_deviation_counts_as_more_than_half_a_step_for_its_formats_sake,
    ),
    "verdict.standards.by_dtype.MASK_BELOW": (MORE, typical),
    "verdict.standards.by_dtype._GAP": (MORE, typical),
    "verdict.standards.by_dtype._ONE_IN": (LESS, typical),
    "verdict.vacuous._MOST_UNJUDGED": (MORE, thresholds.test_an_output_that_is_mostly_unjudged),
    "verdict.scan.LOST": (MORE, thresholds.test_a_run_of_lost_elements),
    "verdict.lost_parts._WINDOW": (MORE, thresholds.test_a_run_of_lost_elements),
    "verdict.lost_parts._MOST_LOST": (MORE, thresholds.test_scattered_lost_elements),
    "verdict.lost_parts.SMALL": (MORE, small),
    "verdict.lost_parts._NOISE": (MORE, small),
    "verdict.lost_parts._SHORTEST_RUN": (MORE, thresholds.test_a_run_of_lost_elements),
    "verdict.second_chance._MOST_BLIND": (MORE, blind),
    "verdict.second_chance._NEARLY_ALL": (MORE, blind),
    "verdict.second_chance._INTACT": (MORE, blind),
    "verdict.second_chance._FEW_STEPS": (MORE, thresholds.test_the_steps_of_a_coarse_format_are_not_a_destroyed_result),
    "verdict.second_chance._RARE": (LESS, isolated),
    "verdict.second_chance._FAR_BEYOND": (MORE, isolated),
    "verdict.other_choices._MOST_CHOICES": (LESS, thresholds.test_many_rivals_for_one_place),
    "verdict.other_choices._MOST_OTHER": (MORE, partial(other_choices, False, 32, "error")),
    "verdict.other_choices._MOST_OTHER_INDICES": (MORE, partial(other_choices, True, 32, "error")),
    "verdict.other_choices._FEWEST_DECISIONS": (MORE, partial(other_choices, True, 32, "error")),
    "verdict.refutation._MOST_CONSTANTS": (MORE, factor),
    "verdict.refutation._LEFT": (LESS, thresholds.test_an_edit_beside_some_noise),
    "verdict.refutation._FEWEST_MISSES": (MORE, thresholds.test_an_edit_that_shows_in_few_elements),
    "verdict.refutation._FEWEST_ERRORS": (MORE, thresholds.test_an_edit_beside_some_noise),
    "verdict.refutation._EQUALLY_GOOD": (MORE, thresholds.test_a_constant_that_is_not_quite_the_rounded_one),
    "cases.generate.goldens._VANISHED": (MORE, vanished),
    "cases.generate.goldens._RESIDUE": (MORE, vanished),
    "frontends.agreement._NEAR": (MORE, thresholds.test_a_16_bit_recording_that_is_a_few_allowances_off),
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
    monkeypatch.setattr("goldenctl.tensors.fusing.fused.SMALLEST", 1 << 60)  # A traced loop would keep the constant.
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        test()
