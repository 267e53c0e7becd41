"""HTML from the templates. Every value is escaped, and a page refers to nothing outside itself."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmed.protocol.base import fedmed_version


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("fedmed.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template(template).render(version=fedmed_version(), **values)
