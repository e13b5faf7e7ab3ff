"""Commands that choose which versions serve."""

from typing import Annotated

from typer import Argument, Option

from crossrank_service.errors import ConfigError, CrossrankError

from .options import Model
from .printing import summary


def versions(model: Model) -> None:
    """List a model's versions, oldest first, with their validation metrics. * is the live one."""
    from crossrank_service.model.directory import ModelDirectory
    from crossrank_service.model.manifest import Manifest

    directory = ModelDirectory(model)
    trials = directory.trials()
    roles = {trials.canary: f"  (canary, {100 * trials.share:g}%)", trials.shadow: "  (shadow)"}
    for version in directory.versions() or [directory.bundle().name]:
        try:
            about = summary(Manifest.read(directory.path / version).metrics)
        except CrossrankError as error:
            about = str(error)
        mark = "*" if version == directory.live() else " "
        print(f"{version} {mark} {about}{roles.get(version, '')}")


def promote(
    model: Model,
    version: Annotated[str, Argument(metavar="VERSION", help="As `versions` lists it.")],
    share: Annotated[
        float | None, Option(help="Only as the canary, for this share of users. 0 ends its trial.")
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Only as the shadow: scored and logged, but never answered.")
    ] = False,
) -> None:
    """Make a version live, or try it beside the live one. Running servers follow."""
    from crossrank_service.model.directory import ModelDirectory

    if shadow and share:
        raise ConfigError("a version is the shadow or the canary: give --shadow or --share")
    directory = ModelDirectory(model)
    directory.bundle(version)
    with directory.lock():
        if shadow or share is not None:
            directory.try_out(version, share or 0, as_shadow=share is None)
        else:
            directory.promote(version)
    print(version)


def rollback(model: Model) -> None:
    """Go back to the version that was live before, end the canary, and print the version's name."""
    from crossrank_service.model.directory import ModelDirectory

    directory = ModelDirectory(model)
    if not directory.versions():
        directory.bundle()
    with directory.lock():
        version = directory.rollback()
    print(version)
