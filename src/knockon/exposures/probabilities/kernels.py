"""Compiled kernels for the joint distribution of two units' exposures under independent blocks.

An exposure depends on F counts of treated units, one for each term. A unit's *support* is the list of the
randomization units that enter its counts, ordered by block. For each of them, the F *increments* are what its
treatment adds to the counts. They are packed into one integer, with the first count in the highest bits.
"""

import numba
import numpy as np

from knockon.numerics.arrays import Floats, Ints

# The `indptr`, `indices` and packed increments of a CSR matrix of supports, and the block of each column.
type Supports = tuple[Ints, Ints, Ints, Ints]

# As the second unit of a pair, this gives the marginal distribution of the first.
NO_UNIT = -1
# The width of one increment. If all terms are binary, the width is one bit instead.
INCREMENT_BITS = 20
INCREMENT_MASK = (1 << INCREMENT_BITS) - 1
# An alternating sum this small, relative to its largest term, is a structural zero.
CANCELLATION_TOLERANCE = 1e-12

# The columns of the union of two supports.
BLOCK = 0
FIRST_INCREMENTS = 1
SECOND_INCREMENTS = 2


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def compute_joint_by_inclusion_exclusion(
    supports: Supports,
    first_units: Ints,
    second_units: Ints,
    assume_disjoint: bool,
    untreated_probabilities: Floats,
    term_count: int,
) -> Floats:
    """Compute the joint distribution of the levels of binary terms for P pairs of units.

    For a subset of a pair's 2F counts, the probability that all counts outside it are zero is a product over
    blocks. Inclusion-exclusion gives the probability that exactly the counts in the subset are positive.

    Args:
        supports: The supports of all units.
        first_units: The first unit of each pair, shape (P,).
        second_units: The second unit of each pair, or `NO_UNIT`, shape (P,).
        assume_disjoint: Treat the two supports as if they had no randomization unit in common.
        untreated_probabilities: Entry [b, u] is the probability that u given randomization units of block b
            are all untreated.
        term_count: F.

    Returns:
        Probabilities of shape (P, 4**F), indexed by the bit mask of the positive counts.
    """
    bit_count = 2 * term_count
    subset_count = 1 << bit_count
    joint = np.ones((len(first_units), subset_count))
    union = _allocate_union(supports)
    subset_sizes = np.zeros(subset_count, dtype=np.int64)
    largest_terms = np.empty(subset_count)
    for pair in range(len(first_units)):
        union_size = _merge_supports(supports, first_units[pair], second_units[pair], assume_disjoint, union)
        probabilities = joint[pair]
        for row in range(union_size):
            block = union[row, BLOCK]
            subset_sizes[(union[row, FIRST_INCREMENTS] << term_count) | union[row, SECOND_INCREMENTS]] += 1
            if row + 1 < union_size and union[row + 1, BLOCK] == block:
                continue
            # Zeta transform: count the block's randomization units that enter no count outside each subset.
            for bit in range(bit_count):
                for subset in range(subset_count):
                    subset_sizes[subset] += subset_sizes[subset ^ (1 << bit)] if (subset >> bit) & 1 else 0
            for subset in range(subset_count):
                untreated_count = subset_sizes[subset_count - 1] - subset_sizes[subset]
                probabilities[subset] *= untreated_probabilities[block, untreated_count]
            subset_sizes[:] = 0
        largest_terms[:] = probabilities
        # Moebius transform.
        for bit in range(bit_count):
            for subset in range(subset_count):
                probabilities[subset] -= probabilities[subset ^ (1 << bit)] if (subset >> bit) & 1 else 0.0
        for subset in range(subset_count):
            if probabilities[subset] <= CANCELLATION_TOLERANCE * largest_terms[subset]:
                probabilities[subset] = 0.0
    return joint


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def compute_joint_by_convolution(
    supports: Supports,
    first_units: Ints,
    second_units: Ints,
    assume_disjoint: bool,
    block_sizes: Floats,
    block_treated: Floats,
    thresholds: Ints,
    threshold_terms: Ints,
    threshold_strides: Ints,
    exposure_count: int,
) -> Floats:
    """Compute the joint distribution of the exposures of P pairs of units, for any thresholds.

    This is a dynamic programme over the blocks. A state is a mixed-radix integer. Its digits are the pair's
    2F counts, each capped at its highest threshold, and then the number treated so far in the current block.

    Args:
        supports: The supports of all units.
        first_units: The first unit of each pair, shape (P,).
        second_units: The second unit of each pair, or `NO_UNIT`, shape (P,).
        assume_disjoint: Treat the two supports as if they had no randomization unit in common.
        block_sizes: The size of each block, shape (B,). It is infinite under Bernoulli randomization.
        block_treated: The number treated in each block or, if its size is infinite, the probability.
        thresholds: The L thresholds of each unit, increasing within each term, shape (N, L).
        threshold_terms: The term of each threshold, shape (L,).
        threshold_strides: What reaching each threshold adds to the exposure index, shape (L,).
        exposure_count: K.

    Returns:
        Probabilities of shape (P, K, K).
    """
    term_count = threshold_terms.max() + 1
    joint = np.zeros((len(first_units), exposure_count, exposure_count))
    union = _allocate_union(supports)
    for pair in range(len(first_units)):
        units = (first_units[pair], second_units[pair])
        side_count = 1 if second_units[pair] == NO_UNIT else 2
        union_size = _merge_supports(supports, first_units[pair], second_units[pair], assume_disjoint, union)

        max_counts = np.zeros(2 * term_count, dtype=np.int64)
        for side in range(side_count):
            for index, term in enumerate(threshold_terms):
                max_counts[side * term_count + term] = thresholds[units[side], index]
        digit_strides = np.ones(2 * term_count + 1, dtype=np.int64)
        digit_strides[1:] = np.cumprod(max_counts + 1)

        states = {0: 1.0}
        start = 0
        for stop in range(1, union_size + 1):
            block = union[start, BLOCK]
            if stop == union_size or union[stop, BLOCK] != block:
                states = _convolve_block(
                    states,
                    union[start:stop],
                    block_sizes[block],
                    block_treated[block],
                    max_counts,
                    digit_strides,
                )
                start = stop

        exposures = np.zeros(2, dtype=np.int64)
        for state, probability in states.items():
            exposures[:] = 0
            for side in range(side_count):
                for index, term in enumerate(threshold_terms):
                    digit = side * term_count + term
                    count = state // digit_strides[digit] % (max_counts[digit] + 1)
                    if count >= thresholds[units[side], index]:
                        exposures[side] += threshold_strides[index]
            joint[pair, exposures[0], exposures[1]] += probability
    return joint


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _allocate_union(supports: Supports) -> Ints:
    """Return a buffer that can hold the union of any two supports."""
    indptr, _, _, _ = supports
    return np.empty((2 * np.diff(indptr).max() + 1, 3), dtype=np.int64)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _merge_supports(
    supports: Supports, first_unit: int, second_unit: int, assume_disjoint: bool, union: Ints
) -> int:
    """Write a row of `union` for each randomization unit in either support, and return the row count."""
    indptr, columns, increments, column_blocks = supports
    first = indptr[first_unit]
    first_stop = indptr[first_unit + 1]
    second = first if second_unit == NO_UNIT else indptr[second_unit]
    second_stop = first if second_unit == NO_UNIT else indptr[second_unit + 1]
    row = 0
    while first < first_stop or second < second_stop:
        take_first = second == second_stop or (first < first_stop and columns[first] <= columns[second])
        take_second = not take_first or (
            not assume_disjoint and second < second_stop and columns[first] == columns[second]
        )
        union[row, BLOCK] = column_blocks[columns[first] if take_first else columns[second]]
        union[row, FIRST_INCREMENTS] = increments[first] if take_first else 0
        union[row, SECOND_INCREMENTS] = increments[second] if take_second else 0
        # Adding the booleans avoids two unpredictable branches.
        first += take_first
        second += take_second
        row += 1
    return row


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _convolve_block(
    states: dict[int, float],
    rows: Ints,
    block_size: float,
    block_treated: float,
    max_counts: Ints,
    digit_strides: Ints,
) -> dict[int, float]:
    """Advance the distribution `states` over one block's `rows` of the union.

    Rows with equal increments form a class. The number treated in a class is hypergeometric or binomial.
    """
    term_count = len(max_counts) // 2
    treated_stride = digit_strides[-1]
    remaining_row_count = len(rows)
    remaining_size = block_size
    is_processed = np.zeros(len(rows), dtype=np.bool_)
    increments = np.empty_like(max_counts)
    counts = np.empty_like(max_counts)
    for row in range(len(rows)):
        if is_processed[row]:
            continue
        first_increments = rows[row, FIRST_INCREMENTS]
        second_increments = rows[row, SECOND_INCREMENTS]
        in_class = (rows[:, FIRST_INCREMENTS] == first_increments) & (
            rows[:, SECOND_INCREMENTS] == second_increments
        )
        is_processed |= in_class
        class_size = in_class.sum()
        remaining_row_count -= class_size
        for term in range(term_count):
            shift = INCREMENT_BITS * (term_count - 1 - term)
            increments[term] = (first_increments >> shift) & INCREMENT_MASK
            increments[term_count + term] = (second_increments >> shift) & INCREMENT_MASK

        # The number treated so far matters only if more classes are drawn without replacement.
        tracks_treated = remaining_row_count > 0 and np.isfinite(block_size)
        # The initial entries give numba the types of the dictionaries.
        next_states = {0: 0.0}
        pmf_by_treated = {0: _compute_count_pmf(class_size, remaining_size, block_treated)}
        for state, probability in states.items():
            treated = state // treated_stride
            if treated not in pmf_by_treated:
                pmf_by_treated[treated] = _compute_count_pmf(
                    class_size, remaining_size, block_treated - treated
                )
            for digit in range(len(counts)):
                counts[digit] = state // digit_strides[digit] % (max_counts[digit] + 1)
            for class_treated, mass in enumerate(pmf_by_treated[treated]):
                if mass * probability > 0:
                    next_state = (treated + class_treated) * treated_stride if tracks_treated else 0
                    for digit in range(len(counts)):
                        next_count = min(counts[digit] + class_treated * increments[digit], max_counts[digit])
                        next_state += next_count * digit_strides[digit]
                    next_states[next_state] = next_states.get(next_state, 0.0) + mass * probability
        states = next_states
        remaining_size -= class_size
    return states


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _compute_count_pmf(sample_size: int, population_size: float, treated: float) -> Floats:
    """Return the distribution of the number treated in a sample, shape (sample_size + 1,).

    It is hypergeometric, with `treated` successes in the population. If `population_size` is infinite, it is
    binomial with success probability `treated`.
    """
    pmf = np.zeros(sample_size + 1)
    is_hypergeometric = np.isfinite(population_size)
    if is_hypergeometric:
        min_count = int(max(0, sample_size - (population_size - treated)))
        max_count = int(min(sample_size, treated))
    else:
        min_count = sample_size if treated == 1 else 0
        max_count = sample_size if treated > 0 else 0
    if min_count > max_count:
        # With `assume_disjoint`, the two supports together can be larger than the block.
        return pmf
    log_masses = np.zeros(max_count - min_count + 1)
    for count in range(min_count, max_count):
        if is_hypergeometric:
            odds = (treated - count) / (population_size - treated - sample_size + count + 1)
        else:
            odds = treated / (1 - treated)
        index = count - min_count
        log_masses[index + 1] = log_masses[index] + np.log(odds * (sample_size - count) / (count + 1))
    pmf[min_count : max_count + 1] = np.exp(log_masses - log_masses.max())
    return pmf / pmf.sum()
