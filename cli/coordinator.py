"""The coordinator's commands of `fedmed`. Each imports what it needs late, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from fedmed.cli.running import load_study, names_in, new_app
from fedmed.protocol.errors import FedmedError
from fedmed.protocol.layout import ServerFolder

app = new_app()

ServerDir = Annotated[Path, typer.Option("--dir", help="The server's folder.")]
Center = Annotated[str, typer.Argument(help="The centre's name.")]
StudyFile = Annotated[Path | None, typer.Option("--study", help="Default: study.toml in the folder.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    centers: Annotated[str, typer.Option(metavar="A,B,C", help="The hospitals' short names.")],
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the hospitals reach the server.")],
    study_file: Annotated[Path | None, typer.Option("--study", help="Default: a commented example.")] = None,
) -> None:
    """Write a study file, the server's identity, and a kit for each centre."""
    from fedmed.cli.kits import initialise

    initialise(folder, names_in(centers), address, study_file)
    print(
        f"1. Edit {folder / 'server' / 'study.toml'}, then run: fedmed handout --dir {folder}\n"
        f"2. Give each hospital its own kit from {folder / 'centers'}, privately: it holds a key.\n"
        f"3. Run: fedmed-server --dir {folder}"
    )


@app.command()
def handout(
    folder: ServerDir = Path(),
    study_file: StudyFile = None,
    out: Annotated[
        Path | None, typer.Option(help="Default: every kit that is still beside the server.")
    ] = None,
) -> None:
    """Write a study's file, table template and ethics sheet for the hospitals."""
    from fedmed.cli.kits import write_papers
    from fedmed.runtime.roster import read_roster

    server = ServerFolder.find(folder)
    kits = [server.root.resolve().parent / "centers" / center for center in read_roster(server.root).centers]
    study_file = study_file or server.study_file
    study = load_study(study_file)
    for target in [out] if out else [kit for kit in kits if kit.is_dir()] or [server.root / "handout"]:
        write_papers(target, server, study_file, study)
        print(f"Wrote study.toml, template.xlsx and ethics.html in {target}.")


@app.command()
def add_center(
    center: Center,
    folder: ServerDir = Path(),
    out: Annotated[Path | None, typer.Option(help="For its kit. Default: beside the other kits.")] = None,
) -> None:
    """Admit another centre, and write its kit."""
    from fedmed.cli.kits import admit

    server = ServerFolder.find(folder)
    kit = out or server.root.resolve().parent / "centers" / center
    admit(server, center, kit)
    print(f"The kit of centre {center} is {kit}. It takes part from the server's next start.")


@app.command()
def revoke_center(center: Center, folder: ServerDir = Path()) -> None:
    """Refuse a centre's key from now on."""
    from fedmed.runtime import provision

    provision.revoke_center(ServerFolder.find(folder).root, center)
    print(f"Centre {center} is revoked. From its next start, the server trains afresh without it.")


@app.command()
def renew_certificate(
    folder: ServerDir = Path(),
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="If the server moves.")] = None,
) -> None:
    """Give the server a new certificate, which the kits already trust."""
    from fedmed.runtime import provision

    provision.renew_certificate(ServerFolder.find(folder).root, address)
    print("The server uses the new certificate from its next start.")
    if address:
        print(f"Each hospital now runs, in its kit: fedmed set-address {address}")


@app.command()
def status(
    folder: ServerDir = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 unless the server is running.")] = False,
) -> None:
    """Who is connected, which method and round, and the time left."""
    from fedmed.cli.status import describe, read_status

    found = read_status(ServerFolder.find(folder))
    print(found.model_dump_json() if as_json else "\n".join(describe(found)))
    if check and found.state != "running":
        raise typer.Exit(1)


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Rebuild the report of every study in DIR from its stored results."""
    from fedmed.protocol.results import RESULTS_FILE, read_results
    from fedmed.report.build import write_report

    root = ServerFolder.find(folder).root
    found = [*root.glob(RESULTS_FILE), *sorted(root.glob(f"studies/*/{RESULTS_FILE}"))]
    if not found:
        raise FedmedError(f"{folder} holds no finished study: there is no {RESULTS_FILE} in it.")
    for path in found:
        print(f"Wrote {write_report(read_results(path.parent), path.parent)}")
