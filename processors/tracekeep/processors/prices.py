"""Estimated cost, from the price list that ships inside genai-prices. Nothing is fetched."""

import time
from functools import lru_cache
from typing import Final

from tracekeep.processors.classify.facts import Usage

# Price tiers begin at multiples of this many input tokens, so within a band prices are linear.
_BAND_TOKENS: Final = 8000


def price_band(input_tokens: int) -> int:
    return (input_tokens - 1) // _BAND_TOKENS if input_tokens else 0


def estimate_cost(
    model: str | None, provider: str | None, usage: Usage, band: int | None = None
) -> float | None:
    """US dollars: the library's own figure, or ours, or None for a model without a price.

    Give `band` when `usage` is the sum of many calls in one price band.
    """
    if usage.cost is not None:
        return usage.cost
    band = price_band(usage.input) if band is None else band
    rates = _rates(model, provider, band, int(time.time() // 1800)) if model else None
    if rates is None:
        return None
    fresh = usage.input - usage.cache_read - usage.cache_write
    counts = (fresh, usage.output, usage.cache_read, usage.cache_write)
    return sum(rate * tokens for rate, tokens in zip(rates, counts, strict=True))


@lru_cache(maxsize=4096)
def _rates(model: str, provider: str | None, band: int, _period: int) -> tuple[float, ...] | None:
    """Dollars a token, found by pricing sample calls: a call to the library takes too long."""
    import genai_prices  # slow to import, and many processes never ask for a cost

    tokens = (band + 1) * _BAND_TOKENS
    prefix, _, bare_model = model.rpartition("/")
    family = provider and provider.replace("gcp.", "google.").partition(".")[0]
    for name, provider_id in (
        (model, provider),
        (model, family),
        (bare_model, prefix),
        (bare_model, None),
    ):

        def price(**more: int) -> float:
            usage = genai_prices.Usage(input_tokens=tokens, **more)
            found = genai_prices.calc_price(usage, name, provider_id=provider_id or None)  # noqa: B023
            return float(found.total_price) / tokens

        try:
            fresh = price()
            output = price(output_tokens=tokens) - fresh
            return fresh, output, price(cache_read_tokens=tokens), price(cache_write_tokens=tokens)
        except (LookupError, ValueError):
            continue
    return None
