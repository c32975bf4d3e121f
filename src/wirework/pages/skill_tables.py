"""The tables of a study of skills, made from its findings. One with no rows is left off the page."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from wirework.pages.sections import Section, table_section, words_section

LISTED = 10
Found = Mapping[str, Any]
EDGE_SETS = ("circuits", "whole", "minimal")
"""The keys of a skill's three sets of edges: its circuits', all its paths', and its minimal paths'."""


def chain(edges: Sequence[str]) -> str:
    return " → ".join([edges[0].partition("->")[0], *(edge.partition("->")[2] for edge in edges)])


def number(value: float | None, form: str = "z.2f") -> str:
    return "-" if value is None else format(value, form)


def judged(pair: Found) -> list[str]:
    low, high = pair.get("interval") or (None, None)
    interval = "-" if low is None else f"{low:+z.2f} to {high:+z.2f}"
    return [number(pair.get("difference"), "+z.2f"), interval, pair["verdict"] or "no claim"]


def depths(found: Found) -> Section:
    rows = [[f"{pair['skill']} over {pair['other']}", *judged(pair)] for pair in found["stratification"]["pairs"]]
    lead = "How many layers deeper, on average, a skill's minimal paths lie than those of a skill it builds on."
    return table_section("Stratification", lead, ["Skills", "Layers deeper", "95% interval", "Verdict"], rows)


def overlaps(found: Found) -> Section:
    def cell(own: Found) -> str:
        return f"{number(own['overlap'])} ({number(own.get('chance_in_circuit', own['chance']))})"

    rows = [
        [f"{pair['skill']} in {pair['other']}", *(cell(pair[key]) for key in EDGE_SETS), *judged(pair)[1:]]
        for pair in found["inclusiveness"]["pairs"]
    ]
    lead = (
        "The share of one skill's edges that another has too, with chance in brackets: edges drawn from the whole "
        "graph for circuits, and from the skill's own circuit for paths. The interval is for minimal paths less chance."
    )
    header = ["Edges of", "Circuits", "All paths", "Minimal paths", "95% interval", "Verdict"]
    return table_section("Inclusiveness", lead, header, rows)


def clusters(found: Found) -> Section:
    rows = [
        [
            _cluster_name(name, place, one),
            str(len(one["texts"])),
            *(f"{one[key]:,}" for key in ("found_edges", "confirmed_edges", "support", "null_support")),
            number(one["p_value"]),
        ]
        for name, own in found["clusters"].items()
        for place, one in enumerate(own, 1)
    ]
    lead = (
        "Samples are clustered by the edges that they show. An edge is confirmed if it has the effect on samples that "
        "played no part in that, and support is those edges times those samples. The null is the most support that "
        "a cluster of that rank had, with each sample's three texts in shuffled roles."
    )
    header = ["Cluster", "Samples", "Edges found", "Confirmed", "Support", "Null", "p-value"]
    return table_section("Clusters of samples", lead, header, rows)


def cluster_members(found: Found) -> Section:
    rows = [
        [
            _cluster_name(name, place, one),
            ", ".join(map(_quoted, one["texts"][:LISTED])),
            "; ".join(map(chain, one["paths"])),
        ]
        for name, own in found["clusters"].items()
        for place, one in enumerate(own, 1)
    ]
    lead = f"Up to {LISTED} samples of each cluster, and its leading paths of one or two edges."
    return words_section("", lead, ["Cluster", "Samples", "Paths"], rows)


def nested(found: Found) -> Section:
    rows = [
        [f"{pair['skill']} holding {pair['other']}", f"{pair['count']:,} of {pair['of']:,}", _first(pair["examples"])]
        for pair in found["nested"]
        if pair["of"]
    ]
    lead = "Paths of two edges or more that have a simpler skill's path as a part."
    return words_section("Paths within paths", lead, ["Skills", "Paths", "The first"], rows)


def receivers(found: Found) -> Section:
    rows = []
    for name, nodes in found["key_receivers"].items():
        if not nodes:
            continue
        names = [f"{node['node']}*" if node["also_in"] else node["node"] for node in nodes]
        starred = [node for node in nodes if node["also_in"]]
        rows.append([name, str(len(nodes)), str(len(starred)), ", ".join(names[:LISTED])])
    lead = "Nodes at which more than ten paths end, by their minimal paths. A star marks one that a simpler skill has."
    return words_section("Key receivers", lead, ["Skill", "Nodes", "Starred", "The first"], rows)


def removals(found: Found) -> Section:
    skills = list(found["validation"].values())
    rows = []
    if skills:
        lines = {"Nothing": [skill["circuit"] for skill in skills]}
        for count in skills[0]["random_paths"]:
            lines[f"{count} random paths"] = [skill["random_paths"][count] for skill in skills]
        for name in skills[0]["skills"]:
            lines[f"The paths of {name}"] = [skill["skills"][name] for skill in skills]
        rows = [[label, *(number(cell["accuracy"]) for cell in cells)] for label, cells in lines.items()]
        rows.append(["Edges in the enlarged circuit", *(f"{skill['circuit']['edges']:,}" for skill in skills)])
        rows.append(["Held-out samples", *(str(skill["samples"]) for skill in skills)])
    lead = (
        "How often the model's own top token is kept, on held-out samples. Each column is a skill's circuit, enlarged "
        "with the next strongest edges until it gives most of those tokens, and if need be to the whole graph."
    )
    return table_section("Removing paths", lead, ["Removed", *found["validation"]], rows)


def controls(found: Found) -> Section:
    rows = []
    for name, own in found["validation"].items():
        for form, words in {"whole": "all paths", "minimal": "minimal"}.items():
            runs = own[form]
            strength = runs["paths"]["strength"]
            share = runs["as_strong"]["strength"] / strength if strength else None
            in_circuit = [_accuracy(runs, key) for key in ("paths", "as_many", "as_strong")]
            in_model = [_accuracy(runs, key) for key in ("from_model", "ordinary")]
            rows.append([f"{name}, {words}", str(runs["paths"]["edges"]), *in_circuit, number(share), *in_model])
    lead = (
        "Top tokens kept without a skill's own paths, or other edges of its circuit: as many, or as many and as strong "
        "as can be found. The last two columns cut the paths from the whole model, on the skill's and on ordinary text."
    )
    header = ["Paths", "Edges", "Removed", "As many", "As strong", "Strength reached", "Skill's text", "Ordinary text"]
    return table_section("Fair controls", lead, header, rows)


def nearest(found: Found) -> Section:
    rows = [[name, *map(number, own["outputs"]["nearest"].values())] for name, own in found["validation"].items()]
    lead = (
        "With a skill's paths cut from the whole model, the share of its samples whose output is nearest each text's."
    )
    return table_section("", lead, ["Skill", "Original", "Background", "Self"], rows)


def sweep(found: Found) -> Section:
    rows = [
        [
            f"{name} above {point['threshold']:g}",
            "too many" if point["path_count"] is None else f"{point['path_count']:,}",
            f"{point['minimal_count']:,}",
            number(point["kl"]),
            number(point["accuracy"]),
        ]
        for name, own in found["validation"].items()
        for point in own["sweep"]
    ]
    lead = "The paths at each threshold, and what is left of the output once the minimal ones are removed."
    return table_section("The threshold", lead, ["Effect", "Paths", "Minimal", "KL", "Top tokens kept"], rows)


def cases(found: Found) -> Section:
    rows = []
    for name, own in found["validation"].items():
        for kind, case in own["case"].items():
            likeliest = ", ".join(f"{_quoted(token)}\xa0{probability:.2f}" for token, probability in case["top"][:3])
            rows.append([f"{name}, {kind}", _quoted(case["text"]), likeliest])
    return words_section("One sample's three texts", "", ["Skill and text", "Text", "Likeliest next tokens"], rows)


def variants(found: Found) -> Section:
    sets = {f"by {label}": own["skills"] for label, own in found["methods"].items()}
    sets |= {f"with the {kind} background": own for kind, own in found["backgrounds"].items()}
    rows = [
        [f"{name} {label}", f"{skill['minimal_count']:,}", *(number(skill[key]) for key in EDGE_SETS)]
        for label, own in sets.items()
        for name, skill in own.items()
    ]
    lead = "How far the edges agree with those above, as a Jaccard index: 1 is the same edges, and 0 is none in common."
    header = ["Skill", "Minimal paths", "Circuit agrees", "All paths agree", "Minimal agree"]
    return table_section("Found another way", lead, header, rows)


def mixed(found: Found) -> Section:
    rows = []
    for second, own in found["mixed"].items():
        for name, agreement in own.items():
            changes = [None if agreement[key] is None else 1 - agreement[key] for key in EDGE_SETS]
            circuit, _, paths = changes
            held = "-"
            if circuit is not None and paths is not None:
                held = "yes" if circuit > paths else "no"
            rows.append([f"{name} with {second}", *map(number, changes), held])
    lead = (
        "The claim: mixing a second skill into the samples changes the circuit more than it changes the skill paths. "
        "Change is the share of edges that are in only one of the two versions, and has no interval."
    )
    header = ["Skills", "Circuit", "All paths", "Minimal paths", "Circuit changes more than minimal"]
    return table_section("With a second skill mixed in", lead, header, rows)


def methods(found: Found, first: str) -> Section:
    by_method = {first: found, **found["methods"]} if found["methods"] else {}  # one method alone needs no table
    rows = []
    for label, own in by_method.items():
        verdicts = [own["stratification"]["verdict"], own["inclusiveness"]["verdict"]]
        for pair in own["inclusiveness"]["pairs"]:
            shares = [number(pair[key]["overlap"]) for key in EDGE_SETS]
            rows.append([f"{label}: {pair['skill']} in {pair['other']}", *shares, *verdicts])
    header = ["Method and skills", "Circuits", "All paths", "Minimal", "Stratification", "Inclusiveness"]
    return table_section("By method", "Each method's overlaps, and its verdicts over all skills.", header, rows)


def diagnosis(found: Found) -> Section:
    rows = []
    for sample in found["diagnosis"]:
        said = "right" if sample["right"] else f"{_quoted(sample['said'])}, not {_quoted(sample['answer'])}"
        held = "; ".join(f"{name} {own['present']} of {own['of']}" for name, own in sample["paths"].items())
        missing = [path for own in sample["paths"].values() for path in own["missing"]]
        rows.append([f"{sample['skill']}: {_quoted(sample['text'])}", said, held, _first(missing)])
    lead = (
        "The minimal paths that single samples' own circuits hold. One sample's circuit lacks many by chance, so set "
        "the wrong ones beside the right ones."
    )
    return words_section("Where the model is wrong", lead, ["Sample", "Answer", "Paths held", "First missing"], rows)


def checkpoints(found: Found) -> Section:
    def moved(paths: Sequence[Found]) -> str:
        clear = sum(path["p_value"] <= 0.05 for path in paths)
        return f"{len(paths)} ({clear}): {chain(paths[0]['edges'])}" if paths else "0"

    points = found["checkpoints"]
    names = points[0]["skills"] if points else []
    rows = []
    for name in names:
        for point in points:
            at = point["checkpoint"] if point["step"] is None else f"step {point['step']:,}"
            skill = point["skills"][name]
            changes = [moved(skill["gained"]), moved(skill["lost"])]
            rows.append([name, at, number(skill["accuracy"]), f"{skill['minimal_count']:,}", *changes])
    lead = "Minimal paths since the checkpoint before, with the largest change. "
    lead += "In brackets, those with p at most 0.05, which takes six groups or more."
    return words_section("Gained and lost", lead, ["Skill", "At", "Accuracy", "Minimal paths", "Gained", "Lost"], rows)


def _cluster_name(skill: str, place: int, cluster: Found) -> str:
    return f"{skill}, cluster {place}" if cluster["is_real"] else f"{skill}, cluster {place} (may be chance)"


def _first(paths: Sequence[Sequence[str]]) -> str:
    return chain(paths[0]) if paths else ""


def _accuracy(runs: Found, key: str) -> str:
    return number(runs[key]["accuracy"]) if key in runs else "-"


def _quoted(text: str) -> str:
    if len(text) > 300:
        text = f"\N{HORIZONTAL ELLIPSIS}{text[-300:]}"
    return json.dumps(text, ensure_ascii=False)
