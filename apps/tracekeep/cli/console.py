"""`tracekeep console`."""

from typing import Annotated

import typer

from tracekeep.cli.options import ConfigFile
from tracekeep.cli.sources import collect_garbage_seldom
from tracekeep.cli.stopping import until_stopped
from tracekeep.console.address import Address
from tracekeep.console.logins import login_link
from tracekeep.console.server import start
from tracekeep.processors.config import load_config
from tracekeep.processors.config.analysis import listening_address
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.keys import lasting_key
from tracekeep.store.values import system_user


def command(
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="In place of console.listen.")
    ] = None,
    link: Annotated[
        bool, typer.Option("--link", help="Only print a new login link, for a running console.")
    ] = False,
    user: Annotated[
        str | None, typer.Option(help="Whom the link logs in. By default, the system's user.")
    ] = None,
    viewer: Annotated[
        bool, typer.Option("--viewer", help="The link allows viewing, but no decisions.")
    ] = False,
    config: ConfigFile = None,
) -> None:
    """Run the web console: timelines, failures, the handoff queue and the audit trail."""
    settings, name = load_config(config), system_user() if user is None else user
    if listen:
        try:
            section = settings.console.model_copy(update={"listen": listening_address(listen)})
        except ValueError as error:
            raise TracekeepError(f"--listen: {error}") from None
        settings = settings.model_copy(update={"console": section})
    if settings.console.proxy and (link or user or viewer):
        raise TracekeepError("with console.proxy, the proxy logs people in and there are no links")
    if link:
        address = Address.of(settings.console)
        if not address.port and not address.public_url:
            raise TracekeepError("name the running console's port, as in --listen 127.0.0.1:4319")
        typer.echo(login_link(lasting_key(settings), address.url, name, can_decide=not viewer))
        return
    ticks = until_stopped(1)  # Windows delivers no signal during an endless wait
    console = start(settings)
    collect_garbage_seldom()
    try:
        address_shown = console.link(name, can_decide=not viewer)
        how = (
            "behind its proxy at"
            if settings.console.proxy
            else "ready. This link logs you in, once:"
        )
        typer.echo(f"The console is {how}\n{address_shown}")
        for _ in ticks:
            pass
    finally:
        console.stop()
