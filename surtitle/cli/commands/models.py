"""Commands that list and download the models that the settings require."""

import re

import click

from surtitle.cli.execution import initialize_command


@click.group("models", invoke_without_command=True)
@click.pass_context
def models_group(context: click.Context) -> None:
    """List the models that the settings require, or download them in advance."""
    if not context.invoked_subcommand:
        context.invoke(list_models)


@models_group.command("list")
def list_models() -> None:
    """Show each model, and whether it is available offline."""
    from surtitle.app.model_provider import ModelProvider
    from surtitle.app.model_requirements import list_model_requirements
    from surtitle.cli.rendering.tables import format_table

    requirements = list(list_model_requirements(ModelProvider(initialize_command())))
    rows = [
        (requirement.purpose, requirement.model_name, requirement.state)
        for requirement in requirements
    ]
    click.echo(format_table(("FOR", "MODEL", "STATE"), rows))
    notes = [requirement.note for requirement in requirements if requirement.note]
    if notes:
        click.echo("\n".join(["", *notes]))


@models_group.command("download")
@click.argument("pair_names", nargs=-1, metavar="[PAIR]...")
def download_models(pair_names: tuple[str, ...]) -> None:
    """Download and convert the models, and the routes of any pairs such as en-zh."""
    from surtitle.app.model_provider import ModelProvider
    from surtitle.app.model_requirements import list_model_requirements
    from surtitle.flywheel.settings import LANGUAGE_PAIR_PATTERN
    from surtitle.models.errors import ModelError

    for pair_name in pair_names:
        if not re.fullmatch(LANGUAGE_PAIR_PATTERN, pair_name):
            raise click.UsageError(f"{pair_name} is not a pair such as en-zh")
    settings = initialize_command()
    settings.preload = [*settings.preload, *pair_names]
    for requirement in list_model_requirements(ModelProvider(settings)):
        try:
            model = requirement.load()
        except ModelError as error:
            if not requirement.is_optional and not requirement.is_skippable:
                raise
            click.echo(f"{requirement.purpose}: skipped, because {error}")
        else:
            # A route has several candidates, and only the loaded model shows which was chosen.
            model_name = getattr(model, "name", requirement.model_name)
            click.echo(f"{requirement.purpose}: {model_name}")


COMMANDS = (models_group,)
