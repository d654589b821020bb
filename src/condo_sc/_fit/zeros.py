"""What ``keep_zeros=None`` comes to."""

from .._summary.summary import Summary
from .options import Options


def keeps_zeros(options: Options, summaries: list[Summary], width: int) -> bool:
    """Whether the scale and the shift pass over the zeros, in a matrix of `width` columns.

    Among values that are never negative, a zero is a gene that went undetected. Where that model does not apply, a
    zero is a value like any other, unless most values are zero.
    """
    if options.keep_zeros is not None or options.method.mixes_features:
        return bool(options.keep_zeros)
    # The totals are those of all columns, so the choice of genes has no say.
    seen = summaries[0].moments
    n_values = sum(one.sizes.sum() + one.n_outside for one in summaries) * width - seen.n_missing
    n_zeros = n_values - seen.n_nonzero
    return bool(n_zeros > (0 if options.method.lifts_zeros and not seen.negative else n_values / 2))
