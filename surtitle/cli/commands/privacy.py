"""The command that exports or erases the data of a person or a meeting."""

from typing import Any

import click

from surtitle.cli.execution import initialize_command
from surtitle.cli.options import storage_options, tenant_option
from surtitle.errors import SurtitleError


@click.command("privacy")
@click.argument("action", type=click.Choice(["export", "erase"]))
@click.option("--person")
@click.option("--meeting")
@tenant_option
@storage_options
def process_privacy_request(
    action: str, person: str | None, meeting: str | None, **overrides: Any
) -> None:
    """Export or erase a person or a meeting, and name the models trained on them."""
    from surtitle.cli.rendering.output import print_json
    from surtitle.flywheel.data_subject import DataSubject
    from surtitle.flywheel.privacy import erase_subject_data, export_subject_data
    from surtitle.flywheel.settings import TRAINING_DIRECTORY_NAME
    from surtitle.ipc.store import SharedStore
    from surtitle.ipc.topics import SharedTopics

    if bool(person) == bool(meeting):
        raise SurtitleError("give exactly one of --person and --meeting")
    settings = initialize_command(**overrides)
    subject = DataSubject(settings.tenant, meeting=meeting, person=person)
    topics = SharedTopics(settings)
    with SharedStore(settings) as store:
        if action == "export":
            result = export_subject_data(store, topics, subject)
        else:
            training_directory = settings.data_dir / TRAINING_DIRECTORY_NAME
            result = erase_subject_data(store, topics, subject, training_directory)
        print_json(result)


COMMANDS = (process_privacy_request,)
