import re
from pathlib import Path
from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn.service.sources.config import NAME_PATTERN
from driftknn_cli.config_file import comment, document, setting, table
from driftknn_cli.connecting import client_properties, connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import config_option, option
from driftknn_cli.text import note


@click.command()
@click.argument("topic")
@option("--labels", metavar="TOPIC", help="The topic that has the labels. It may be the events' own.")
@option("--stream", help="The stream's name (default: the topic's).")
@option("--id", "id_path", metavar="PATH", help="The field that identifies an event (default: detected).")
@option("--label", metavar="PATH", help="The field of a label that holds its class (default: detected).")
@option("--value", metavar="CLASS", help="The class that every label record means, in place of --label.")
@option("--registry-url", metavar="URL", help="The schema registry, for Avro, JSON Schema and Protobuf.")
@option(
    "--descriptor-set",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="For Protobuf: a file from `protoc --include_imports --descriptor_set_out`.",
)
@option("--message", help="For Protobuf: the full name of the events' message.")
@option("--labels-message", help="For Protobuf: the full name of the labels' message.")
@option("--sample", type=click.IntRange(1, 1_000_000), default=2000, help="Records to read. [default: 2000]")
@timeout_option
@kafka_options
@config_option
def attach(topic: str, labels: str | None, **values: Any) -> None:
    """Print a worker's config file for the events on TOPIC. This samples the topics, and changes nothing.

    Read the file before you use it: it has a comment on each field that was left out.
    """
    name = values["stream"] or topic
    for word in filter(None, (topic, labels, name)):
        if not re.fullmatch(NAME_PATTERN, word):
            raise InputError(f"{word!r} must be 1 to 200 of the characters A-Za-z0-9._-")
    if values["label"] and values["value"]:
        raise InputError("give --label or --value, not both")
    if (values["label"] or values["value"]) and not labels:
        raise InputError("--label and --value need --labels, the topic that has the labels")
    if (values["message"] or values["labels_message"]) and not values["descriptor_set"]:
        raise InputError("a Protobuf message needs --descriptor-set")
    connection, registry = connect(values), client_properties("registry")
    registry |= {"url": values["registry_url"]} if values["registry_url"] else {}

    from confluent_kafka.admin import AdminClient

    from driftknn.service.sources.decoders import Decoders
    from driftknn_cli.attaching.proposal import Choices, propose
    from driftknn_cli.attaching.samples import Sampler

    start_log()
    with connection.open(AdminClient) as admin:
        connection.wait_for_metadata(admin, values["timeout"])
    sampler = Sampler(
        connection,
        Decoders(registry),
        values["sample"],
        values["timeout"],
        values["descriptor_set"],
        "url" in registry,
    )
    events = sampler.read(topic, values["message"])
    if not events.documents:
        raise InputError(f"{topic} has no records yet, so there is nothing to learn its fields from")
    outcomes = (
        events if labels == topic else sampler.read(labels, values["labels_message"]) if labels else None
    )
    lines = [setting("bootstrap", connection.bootstrap)]
    lines += [setting("prefix", connection.prefix)] * bool(values["prefix"])
    proposal = propose(events, outcomes, Choices(name, values["id_path"], values["label"], values["value"]))
    lines += ["", *proposal.lines]
    has_schemas = any(each is not None and each.reading["format"] != "json" for each in (events, outcomes))
    if has_schemas and "url" in registry:
        lines += ["", table("registry"), setting("url", re.sub(r"://[^/]*@", "://", registry["url"]))]
        lines += [comment("Give a login as DRIFTKNN_REGISTRY_BASIC_AUTH_USER_INFO.")]
    click.echo(document(lines), nl=False)
    note(*(f"warning: {warning}" for warning in proposal.warnings))
    note("Save this file, read its comments, and run `driftknn worker --config FILE`.")
    if client_properties("kafka") or values["kafka"] or values["token_provider"]:
        note("The file has none of your Kafka properties or logins, so give the worker those as well.")
