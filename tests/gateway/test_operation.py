import json
import signal

from support.backend import Backend, attributes_of, eventually
from support.core import CANARY, CHAT, root, span, tool, weight_of
from support.gateway import Gateway, encoded


def test_a_reload_in_mid_trace_loses_nothing_and_a_bad_file_keeps_the_old_rules(tmp_path):
    with Backend() as backend, Gateway(tmp_path, backend, sampling={"routine_rate": 0}) as gateway:
        gateway.send(span({**CHAT, "version": "v8"}))
        rule = {"name": "v8", "when": {"attributes": {"version": "v8"}}, "rate": 1}
        gateway.config["sampling"]["rules"] = [rule]
        gateway.file.write_text(json.dumps(gateway.config))
        eventually(lambda: gateway.metric("tracekeep_reloads_total", outcome="applied"))
        gateway.file.write_text("sampling: {routine_rat: 1}")
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: gateway.metric("tracekeep_reloads_total", outcome="refused"))
        gateway.send(root(), root(trace=2))
    assert [attributes_of(each)["tracekeep.sampling.rule"] for each in backend.spans] == [
        "v8",
        "v8",
    ]
    assert "did you mean 'routine_rate'" in gateway.log.read_text()


def test_a_dry_run_redacts_and_marks_but_drops_nothing(tmp_path):
    with Backend() as backend:
        gateway = Gateway(tmp_path, backend, sampling={"routine_rate": 0.5})
        gateway.command.append("--dry-run")
        with gateway:
            gateway.send(*(root({**CHAT, "input.value": CANARY}, trace=n) for n in range(1, 201)))
    assert [weight_of(each.trace_state) for each in backend.spans] == [1] * 200
    assert (
        70 < sum("tracekeep.sampling.would_drop" in attributes_of(s) for s in backend.spans) < 130
    )
    assert b"CANARY" not in backend.raw


def test_metrics_give_exact_totals_and_every_span_is_accounted_for(tmp_path):
    with Backend() as backend, Gateway(tmp_path, backend) as gateway:
        chat = {**CHAT, "gen_ai.usage.input_tokens": 10}
        gateway.send(*(root(chat, trace=n, status=2 * (n % 50 == 0)) for n in range(1, 1001)))
        eventually(lambda: gateway.metric("tracekeep_traces_total") == 1000)
        assert gateway.metric("tracekeep_failures_total", type="MODEL") == 20
        assert gateway.metric("tracekeep_tokens_total", model="gpt-4o-mini") == 10_000
        assert gateway.metric("tracekeep_cost_total") > 0
        dropped = gateway.metric("tracekeep_spans_sampled_out_total")
        eventually(
            lambda: (
                gateway.metric("tracekeep_exported_total") == len(backend.spans) == 1000 - dropped
            )
        )
        assert gateway.metric("tracekeep_held_bytes") == 0


def test_under_overload_memory_is_capped_and_what_matters_is_kept(tmp_path):
    settings = {"gateway": {"held": "1MiB", "root_wait": 600}, "sampling": {"routine_rate": 0}}
    with Backend() as backend, Gateway(tmp_path, backend, **settings) as gateway:
        for batch in range(30):
            traces = range(batch * 100 + 1, batch * 100 + 101)
            gateway.send(
                *(
                    root({**CHAT, "input.value": "x" * 9000}, trace=n, status=2 * (n % 100 == 0))
                    for n in traces
                )
            )
            assert gateway.metric("tracekeep_held_bytes") <= 2**20
        gateway.send(root(tool("refund_payment"), trace=9999))
        assert gateway.metric("tracekeep_early_verdicts_total") > 2000
    assert len(backend.spans) == 31


def test_langfuse_s_path_is_served(tmp_path):
    with Backend() as backend, Gateway(tmp_path, backend) as gateway:
        assert gateway.post(encoded(root(status=2)), base="/api/public/otel").status == 200
        assert len(eventually(lambda: backend.spans)) == 1
