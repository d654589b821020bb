"""What ``keep_zeros=None`` comes to."""

from .._summary.summary import Summary
from .._utils.messages import option, warn
from .options import Options


def keeps_zeros(options: Options, summaries: list[Summary], width: int) -> bool:
    """Whether the scale and the shift pass over the zeros, in a matrix of `width` columns.

    Among values that are never negative, a zero is a gene that went undetected. Among signed ones it is a value like
    any other.
    """
    if options.keep_zeros is not None or options.method.mixes_features:
        return bool(options.keep_zeros)
    return not summaries[0].moments.negative and _share_of_zeros(summaries, width) > 0


def question_signed_zeros(options: Options, summaries: list[Summary], width: int) -> None:
    """Warn if zeros will move though there are too many of them to be values like any other."""
    moving = options.keep_zeros is None and not options.method.mixes_features and summaries[0].moments.negative
    if moving and (share := _share_of_zeros(summaries, width)) > 0.5:
        warn(
            f"{share:.0%} of the values are zero, but some are negative, so zeros are corrected like any other value "
            f"and the result is dense. If they stand for undetected values, give {option('keep_zeros', True)}."
        )


def _share_of_zeros(summaries: list[Summary], width: int) -> float:
    """In all columns, so that the choice of genes has no say."""
    seen = summaries[0].moments
    n_values = int(sum(one.sizes.sum() + one.n_outside for one in summaries)) * width - seen.n_missing
    return float((n_values - seen.n_nonzero) / max(n_values, 1))
