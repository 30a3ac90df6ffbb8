"""Writes the files that derive from the registry and the config model. Run by `make generate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from ruamel.yaml import YAML

ROOT = Path(__file__).parent.parent
CONVENTIONS = ROOT / "conventions/tracekeep/conventions"
GROUPS = ("step", "budget", "context", "failure", "write", "handoff", "quality", "sampling")
NOTICE = "Generated from the registry by `make generate`."

Node = dict[str, Any]


def groups(name: str) -> list[Node]:
    return list(YAML(typ="safe").load(CONVENTIONS / f"registry/{name}.yaml")["groups"])


def attributes() -> list[Node]:
    return [attribute for name in GROUPS for attribute in groups(name)[0]["attributes"]]


def annotation(attribute: Node, name: str) -> Any:
    return attribute.get("annotations", {}).get("tracekeep", {}).get(name)


def constant(attribute: Node) -> str:
    return str(attribute["id"]).removeprefix("tracekeep.").replace(".", "_").upper()


def constants_module() -> Iterator[str]:
    yield f'"""Attribute keys. {NOTICE}"""\n\nfrom typing import Final\n'
    for attribute in attributes():
        yield f'{constant(attribute)}: Final = "{attribute["id"]}"'
    yield "\n# How each key's text is redacted; see `vocabulary.Privacy`.\nPRIVACY: Final = {"
    for attribute in attributes():
        if privacy := annotation(attribute, "privacy"):
            yield f'    {constant(attribute)}: "{privacy}",'
    yield "}"


def enums_module() -> Iterator[str]:
    yield f'"""Attribute values. {NOTICE}"""\n\nfrom enum import StrEnum\nfrom typing import Final'
    enums = [attribute for attribute in attributes() if annotation(attribute, "enum")]
    for attribute in enums:
        yield f"\n\nclass {annotation(attribute, 'enum')}(StrEnum):"
        yield f'    """{attribute["brief"]}"""\n'
        for member in attribute["type"]["members"]:
            yield f'    {member["id"].upper()} = "{member["value"]}"'
    yield "\n\nBY_ATTRIBUTE: Final[dict[str, type[StrEnum]]] = {"
    for attribute in enums:
        yield f'    "{attribute["id"]}": {annotation(attribute, "enum")},'
    yield "}"


def reference_page() -> Iterator[str]:
    from tracekeep.conventions.taxonomy import REASONS, USUAL

    yield f"# Attribute reference\n\n<!-- {NOTICE} -->\n"
    yield "The source is the [registry](../conventions/tracekeep/conventions/registry), in Weaver's"
    yield "format. In Python, the keys are in `tracekeep.conventions.attributes` and the values in"
    yield "`tracekeep.conventions.enums`."
    for name in GROUPS:
        own, *standard = groups(name)
        yield f"\n## {name.title()}\n\n{own['brief']}\n\n| Key | Type | Meaning |\n|---|---|---|"
        for attribute in own["attributes"]:
            kind, meaning = attribute["type"], attribute["brief"]
            if isinstance(kind, dict):
                meaning += "".join(f"<br>`{m['value']}`: {m['brief']}" for m in kind["members"])
                kind = "enum"
            yield f"| `{attribute['id']}` | {kind} | {meaning} |"
        for group in standard:
            keys = ", ".join(f"`{attribute['ref']}`" for attribute in group["attributes"])
            yield f"\nStandard keys used beside these: {keys}."
    yield "\n## Usual responses to failures\n"
    yield "| Type | Reason | Recoverability | Next action |\n|---|---|---|---|"
    for failure_type, (recoverability, action) in USUAL.items():
        yield f"| {failure_type} | any other | {recoverability} | {action} |"
    for reason, (fixed_type, recoverability, action) in REASONS.items():
        yield f"| {fixed_type or 'by step kind'} | `{reason}` | {recoverability} | {action} |"


def config_schema() -> Iterator[str]:
    from tracekeep.processors.config import Config

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    yield json.dumps(schema | Config.model_json_schema(), indent=2)


def settings_of(section: Any, prefix: str, seen: set[Any]) -> Iterator[str]:
    from tracekeep.processors.config.fields import Section

    def sections_in(annotation: Any) -> Iterator[Any]:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            yield annotation
        for inner in get_args(annotation):
            yield from sections_in(inner)

    for name, field in section.model_fields.items():
        path, inner = prefix + (field.alias or name), next(sections_in(field.annotation), None)
        if field.description or not inner:
            default = "required" if field.is_required() else ""
            if not inner and not field.is_required() and field.default not in (None, [], {}):
                shown = section.model_construct().model_dump(mode="json", include={name})[name]
                default = f"`{json.dumps(shown).replace(chr(34), '')}`"
            yield f"| `{path}` | {default} | {' '.join((field.description or '').split())} |"
        # Conditions have a table of their own, with examples, on the sampling page.
        if inner and inner not in seen and inner.__name__ != "Condition":
            is_list = get_origin(field.annotation) is list
            yield from settings_of(inner, path + ("[]." if is_list else "."), seen | {inner})


def config_page() -> Iterator[str]:
    from tracekeep.processors.config import Config
    from tracekeep.processors.totals import METRICS

    yield "# Settings and metrics\n\n<!-- Generated from the code by `make generate`. -->\n"
    yield "`TRACEKEEP_CONFIG` or `--config` names the YAML file; `tracekeep check` validates it."
    yield "For completion in an editor, point it to [config.schema.json](config.schema.json)."
    yield "Paths are relative to the file. Rates are written `0.05` or `5%`, durations `500ms`,"
    yield "`10s`, `5m`, `2h` or `30d`, and sizes `64MiB`. A file may have 1 MiB and 32 levels.\n"
    yield "## Settings\n\n| Setting | Default | Meaning |\n|---|---|---|"
    yield from settings_of(Config, "", set())
    yield "\n## Metrics\n"
    yield "The processor reports these through the global meter provider. The gateway serves them"
    yield "at `/metrics`, with underscores, `_total` on counters and `_bytes` on gauges. They"
    yield "cover all traffic, dropped traces included. Past 100 models, the label is `other`.\n"
    yield "| Metric | Labels | Meaning |\n|---|---|---|"
    for name, metric in METRICS.items():
        yield f"| `{name}` | {', '.join(metric.labels)} | {metric.description} |"


OUTPUTS = {
    CONVENTIONS / "attributes.py": constants_module,
    CONVENTIONS / "enums.py": enums_module,
    ROOT / "docs/attributes.md": reference_page,
    ROOT / "docs/config.md": config_page,
    ROOT / "docs/config.schema.json": config_schema,
}

if __name__ == "__main__":
    for path, lines in OUTPUTS.items():
        path.write_text("\n".join(lines()) + "\n", encoding="utf-8")
