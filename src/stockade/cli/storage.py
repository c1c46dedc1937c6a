"""`stockade volume` and `stockade image`: list and delete both, and pull and build images."""

from stockade.cli import running
from stockade.cli.output import Progress, print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of
from stockade.client import builds, creation, options
from stockade.client.api import Api, path
from stockade.client.local_files import image_reference
from stockade.client.waiting import finish
from stockade.model.errors import Unavailable
from stockade.model.options import BUILD_OPTIONS, OPTIONS

_IMAGE_COLUMNS = ("reference", "digest", "size", "owner", "pulled")


def register(parent: Commands) -> None:
    commands = group(parent, "volume", "folders that outlive their sandboxes")
    command(commands, "list", list_volumes, "list volumes", json=True)
    parser = command(commands, "delete", delete_volumes, "delete volumes, with all that they hold")
    names_of(parser, "volumes", "names", "+")
    parser.add_argument("--owner", metavar="USER", help="another user's (admin)")

    commands = group(parent, "image", "images that sandboxes run in")
    command(commands, "list", list_images, "list images", json=True)
    command(commands, "pull", pull, "fetch an image, or its newest version, and print its digest").add_argument(
        "reference", metavar="REF"
    )
    parser = command(
        commands, "build", build, "run a command as an image's root, keep the result, and print its digest"
    )
    parser.add_argument("--from", dest="image", metavar="REF", help="the image to start from; default: host")
    parser.add_argument("-t", "--tag", metavar="NAME", required=True, help="the new image's name, for --image")
    running.add_options(parser, *(OPTIONS[name] for name in (*BUILD_OPTIONS, "command")))
    parser = command(commands, "delete", delete_images, "delete images that no sandbox uses")
    parser.add_argument("references", metavar="REF", nargs="+")
    parser.add_argument("--owner", metavar="USER", help="another user's (admin)")
    command(commands, "prune", prune, "delete every image that no sandbox uses", json=True)


def list_volumes(api: Api, arguments: Arguments) -> None:
    print_list(api.call("GET", path("volumes")), arguments.json, "name", "owner", "used", "size")


def delete_volumes(api: Api, arguments: Arguments) -> int:
    return for_each(arguments.names, lambda name: api.call("DELETE", path("volumes", name), owner=arguments.owner))


def list_images(api: Api, arguments: Arguments) -> None:
    print_list(api.call("GET", path("images")), arguments.json, *_IMAGE_COLUMNS)


def pull(api: Api, arguments: Arguments) -> None:
    with Progress() as progress:
        pulled = finish(creation.pull(api, image_reference(arguments.reference), progress))
    if not pulled["digest"]:  # On a cluster, an image that only nodes can get.
        raise Unavailable("its digest is not known, and nothing was fetched; a node that has a copy can still run it")
    print(pulled["digest"])


def build(api: Api, arguments: Arguments) -> None:
    if not arguments.command:
        arguments.parser.error("name a command after --")
    absent: dict[str, object] = {name: [] if option.shape == "mapping" else None for name, option in OPTIONS.items()}
    given = running.given_options(Arguments(**absent | vars(arguments)))
    request = options.creation_request(given) | {"tag": arguments.tag}
    for warning in (*options.warnings_about_env(given["env"]), *request.get("warnings", ())):
        api.warn(warning)
    with Progress() as progress:
        finish(creation.fetch_image(api, request, progress))
        print(finish(builds.build(api, "build", request, progress))["digest"])


def delete_images(api: Api, arguments: Arguments) -> int:
    def delete(reference: str) -> None:
        api.call("DELETE", path("images"), reference=image_reference(reference), owner=arguments.owner)

    return for_each(arguments.references, delete)


def prune(api: Api, arguments: Arguments) -> None:
    print_list(api.call("POST", path("images", "prune")), arguments.json, *_IMAGE_COLUMNS)
