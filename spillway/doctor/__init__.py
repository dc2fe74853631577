"""`spillway doctor`: is the install healthy, and why is this pod not injected or not up to date?"""

import click

from spillway.kubectl import Kubectl
from spillway.options import cluster_options, completing, output_option, print_json, system_option

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command("doctor")
@click.argument("pod", required=False, shell_complete=completing("get", "pods"))
@cluster_options
@system_option
@output_option
def command(pod: str | None, kubectl: Kubectl, spillway_namespace: str, output: str) -> None:
    """Check the install, the certificates, the policies and the sidecars.

    Looks at every namespace unless -n names one. With POD, says why that pod has no sidecar or is not up to
    date. It changes nothing. Exits with 1 if it finds an error.

    \b
    Examples:
      spillway doctor
      spillway doctor orders-6d5f7c9b8-x2k4p -n shop
    """
    from spillway.doctor.examination import examine

    diagnoses = examine(kubectl, spillway_namespace, pod.removeprefix("pod/") if pod else None)
    healthy = all(diagnosis.status != "error" for diagnosis in diagnoses)
    if output == "json":
        print_json({"healthy": healthy, "findings": [diagnosis._asdict() for diagnosis in diagnoses]})
    else:
        for status, subject, message, remedy in diagnoses:
            label = click.style(f"{status:<8}", fg=_COLOURS[status], bold=True)
            # Some of the words are the cluster's, and anybody's pod can write those.
            text = "".join(letter if letter.isprintable() else " " for letter in message)
            click.echo(f"{label} {subject}: {text}" + (f"\n{'':9}{remedy}" if remedy else ""))
    raise SystemExit(0 if healthy else 1)
