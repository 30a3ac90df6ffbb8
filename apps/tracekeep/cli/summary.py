"""What a replay or the demo did: traces kept and why, bytes saved, keys digested."""

from collections import Counter
from collections.abc import Iterable
from typing import Final

from rich.console import Console
from rich.filesize import decimal

from tracekeep.cli.options import table
from tracekeep.conventions.vocabulary import generic_key
from tracekeep.processors.model import LogRecord, Span
from tracekeep.processors.redaction.digest import DIGEST_PREFIX
from tracekeep.processors.totals import Totals

_KEYS_SHOWN: Final = 40
_KEYS_COUNTED: Final = 10_000


class Summary:
    def __init__(self) -> None:
        self.bytes_in = self.bytes_out = self.spans_out = self.logs_out = 0
        self._digested: Counter[str] = Counter()

    def exported(self, records: Iterable[Span | LogRecord]) -> None:
        for record in records:
            if isinstance(record, Span):
                self.spans_out += 1
                values = [("(span name)", record.name), ("(status message)", record.status_message)]
                for event in record.events:
                    values += event.attributes.items()
            else:
                self.logs_out += 1
                values = [("(log body)", record.body)]
            for key, value in (*values, *record.attributes.items()):
                is_counted = key in self._digested or len(self._digested) < _KEYS_COUNTED
                if is_counted and DIGEST_PREFIX in str(value):
                    self._digested[key] += 1

    def show(self, totals: Totals, console: Console) -> None:
        traces = totals.traces
        rows = [
            (rule, traces[rule, True] + traces[rule, False], traces[rule, True])
            for rule in sorted({rule for rule, _ in traces})
        ]
        console.print(table("Traces", ("Rule", ">Seen", ">Kept"), rows))
        keys: Counter[str] = Counter()
        for key, count in self._digested.items():
            keys[generic_key(key)] += count
        if keys:
            more = f" ({_KEYS_SHOWN} of {len(keys)})" if len(keys) > _KEYS_SHOWN else ""
            console.print(
                table(f"Digested keys{more}", ("Key", ">Values"), keys.most_common(_KEYS_SHOWN))
            )
        spans = f"{self.spans_out:,} kept of {totals.received:,}"
        lines = [f"Spans: {spans}. Log records: {self.logs_out:,}."]
        if self.bytes_in:
            saved = 1 - self.bytes_out / self.bytes_in
            change = f"{saved:.1%} saved" if saved >= 0 else f"{-saved:.1%} more"
            sizes = f"{decimal(self.bytes_in)} in, {decimal(self.bytes_out)} out"
            lines.append(f"Bytes as OTLP/JSON: {sizes}, {change}.")
        tokens = [int(totals.value("tracekeep.tokens", type=kind)) for kind in ("input", "output")]
        lines.append(f"Tokens over all traffic: {tokens[0]:,} in, {tokens[1]:,} out.")
        if totals.early_verdicts:
            lines.append(f"Decided early for lack of memory: {totals.early_verdicts:,} traces.")
        console.print("\n".join(lines), markup=False, highlight=False, soft_wrap=True)
