"""What a page says of where a fine-tune's damage lies."""

from wirework.assistant.location import Location
from wirework.pages.plots.repair import plot_layers
from wirework.pages.sections import Section, figure_section, table_section

LISTED = 10


def location_sections(location: Location) -> list[Section]:
    about = (
        f"{location.finding} The shares come from integrating along the weight change, so they sum to the whole. "
        "A place with much of both damage and gain cannot simply be undone."
    )
    sections = [figure_section("Where the damage is", about, plot_layers(location), "Damage and gain by layer")]
    listed = {"Head or MLP": location.nodes[:LISTED], "Matrix": [*location.matrices[:LISTED], location.total]}
    for name, shares in listed.items():
        if shares:
            sections.append(table_section("", "", [name, "Damage", "Gain"], location.rows(shares)))
    return sections
