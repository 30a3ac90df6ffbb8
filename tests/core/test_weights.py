"""Seeded simulations: the weights on exported spans give back the true totals."""

import math
import random

import pytest

from support.core import AGENT, CHAT, Run, root, span, weight_of


def random_ids(rng, count):
    return [(rng.getrandbits(128), "") for _ in range(count)]


def sequential_ids(_rng, count):
    return [(number, "") for number in range(1, count + 1)]


def ratio_sampled_ids(rng, count):
    """What Python's TraceIdRatioBased(0.001) lets through: small low bits, and no threshold."""
    return [(rng.getrandbits(64) << 64 | rng.randrange(2**64 // 1000), "") for _ in range(count)]


def consistently_sampled_ids(rng, count):
    """A head sampler at one half that says so. The others are still part of the truth."""
    ids = random_ids(rng, count)
    return [(trace, "ot=th:8" if trace % 2**56 >= 2**55 else None) for trace, _ in ids]


def assert_estimates(truth, weighted):
    """Within four standard errors, which must themselves be small enough to mean something."""
    estimate = sum(value * weight for value, weight in weighted)
    error = math.sqrt(sum(value**2 * weight * (weight - 1) for value, weight in weighted))
    assert error < 0.1 * truth
    assert abs(estimate - truth) <= 4 * error


TARGET = {"rules": [{"name": "t", "target": {"per_second": 10, "by": "scenario"}}]}


@pytest.mark.parametrize(
    ("ids", "config", "late"),
    [
        (random_ids, {}, False),
        (sequential_ids, {}, False),
        (ratio_sampled_ids, {}, False),
        (consistently_sampled_ids, {}, False),
        (random_ids, {}, True),
        (random_ids, {"sampling": TARGET}, False),
        (random_ids, {"gateway": {"held": "128KiB"}}, False),
    ],
)
def test_weights_give_back_traces_failures_and_tokens(ids, config, late):
    rng, run = random.Random(7), Run(config)
    count, failures, tokens, pending = 20_000, 0, 0, []
    for trace, state in ids(rng, count):
        fails, used = rng.random() < 0.02, rng.randrange(1000)
        failures, tokens = failures + fails, tokens + used
        if state is None:
            continue
        fields = {"trace": trace, "trace_state": state}
        failure = [span(CHAT, status=2, **fields)] * fails
        ending = root({**AGENT, "scenario": rng.randrange(10) // 9}, **fields)
        run.send(span({**CHAT, "gen_ai.usage.input_tokens": used}, **fields), *[ending] * late)
        # The rest of the trace comes 20 seconds later.
        pending.append(failure + [ending] * (not late))
        if len(pending) > 2000:
            run.send(*pending.pop(0))
        run.wait(0.01)
    out = [
        (each, weight_of(each.trace_state))
        for each in run.send(*(s for rest in pending for s in rest)).close()
    ]

    assert_estimates(count, [(1, weight) for each, weight in out if not each.parent_id])
    assert_estimates(failures, [(1, weight) for each, weight in out if each.status == 2])
    assert_estimates(
        tokens, [(s.attributes.get("gen_ai.usage.input_tokens", 0), w) for s, w in out]
    )
    assert bool(run.totals.early_verdicts) == ("gateway" in config)
    if ids is not consistently_sampled_ids:
        assert run.totals.value("tracekeep.traces") == count
        assert run.totals.value("tracekeep.failures") == failures
        assert run.totals.value("tracekeep.tokens") == tokens


def test_keeping_every_failure_does_not_skew_the_failure_rate():
    run = Run()
    for trace in range(1, 100_001):
        run.send(root(trace=trace, status=2 * (trace % 50 == 0))).wait(0.01)
    weights = [(out.status == 2, weight_of(out.trace_state)) for out in run.close()]
    assert run.totals.value("tracekeep.failures") / run.totals.value("tracekeep.traces") == 0.02
    rate = sum(weight for failed, weight in weights if failed) / sum(w for _, w in weights)
    assert rate == pytest.approx(0.02, rel=0.05)
