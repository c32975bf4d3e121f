"""A function vector: whether it works, where, and the heads that it sums."""

from matplotlib.figure import Figure

from wirework.pages.groups import Labels
from wirework.pages.plots.vector import plot_gains, plot_layers
from wirework.pages.sections import Chapter, Fact, facts_section, figure_section, made_section, notes_of, title_of
from wirework.papers.function_vectors.vector import Vector


def chapter(result: Vector, labels: Labels) -> Chapter:
    meanings = {
        "vector": ("With the vector", f"Bare held-out prompts, with it added after layer {result.layer}."),
        "without": ("Without it", "The same prompts, and the model as it is."),
        "random": ("Random vector", "The mean over random vectors of the same length."),
        "in_context": ("In context", "Prompts with solved rows before the query, and no vector."),
    }
    facts = [Fact(name, f"{result.accuracy[key]:.0%}", meaning) for key, (name, meaning) in meanings.items()]
    if result.on_solved is not None:
        meaning = "With the vector, on only the held-out rows that the model solves in context."
        facts.append(Fact("On solved rows", f"{result.on_solved['vector']:.0%}", meaning))
    chosen = "chosen on other rows" if result.made.get("layer_rows") else "fixed beforehand"
    layers = f"The layer reported was {chosen}. The best of this curve would flatter the vector."
    curve = ", ".join(f"{accuracy:.0%}" for accuracy in result.by_layer)
    heads = ", ".join(result.heads)
    gains = f"What each head's mean does for a prompt with shuffled labels. The vector sums the boxed ones: {heads}."
    sections = [
        facts_section(facts),
        figure_section("Where it works", layers, plot_layers(result), f"Accuracy layer by layer: {curve}."),
        figure_section("Its heads", gains, plot_gains(result), f"The heads that gain most are {heads}."),
        made_section({"": result.made}),
    ]
    return Chapter(title_of("Function vector", result.made), result.finding, notes_of(result.made), sections)


def figures(result: Vector, labels: Labels, edges: int) -> dict[str, Figure]:
    return {"layers": plot_layers(result), "heads": plot_gains(result)}
