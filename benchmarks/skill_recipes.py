"""The authors' recipe for skill paths beside ours, on the authors' own inputs, and our circuits beside theirs.

python benchmarks/skill_recipes.py REFERENCE DATA OUT

REFERENCE holds their input files and their circuits. Both recipes get the same samples and the same backgrounds.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from workloads import markdown

import wirework as ww
from wirework.circuit.graph import Graph
from wirework.papers.skill_paths.claims import claims
from wirework.papers.skill_paths.clustering import clusters_of
from wirework.papers.skill_paths.counting import Presence
from wirework.papers.skill_paths.mediation import SkillPaths

GRAPH = Graph(12, 12, 768, kind="paper")
INPUTS = {"previous_token": "OpenOrca2wordcorrect.json", "induction": "OpenOrcainductive.json"}
SAMPLES, HELD_OUT, MOST_TOKENS = 60, 30, 12


def studied(recipe, reference, data, out):
    texts = {name: [row["text"] for row in json.loads((reference / file).read_text())] for name, file in INPUTS.items()}
    rows = {
        f"their {name}": [{"original": text, "background": "."} for text in own if len(text.split()) > 1]
        for name, own in texts.items()
    }
    started = time.process_time()
    result = ww.skills(
        "openai-community/gpt2",
        rows,
        recipe=recipe,
        background="continued",
        null=False,
        builds_on="their induction=their previous_token",
        limit=SAMPLES,
        held_out=HELD_OUT,
        max_tokens=MOST_TOKENS,
        ordinary=data / "wikitext2/wiki.valid.tokens",
        out=out / recipe,
    )
    print(f"{recipe}, in {(time.process_time() - started) / 60:.0f} CPU minutes: {result}", flush=True)
    return result


def node(layer, component):
    """Their components 1 to 12 are the heads, 13 is the MLP, and 14 to 25 are the MLP on each head."""
    if component == 13:
        return f"m{layer}"
    return f"a{layer}.h{component - 1}" if component < 13 else f"m{layer}.h{component - 14}"


def jaccard(first, second):
    """The mean over pairs of different circuits."""
    both = first.astype(np.float32) @ second.T
    indices = both / np.maximum(first.sum(1)[:, None] + second.sum(1) - both, 1)
    return indices[~np.eye(*indices.shape, dtype=bool)].mean()


def their_circuits(reference, name):
    """Return the numbers of the edges that they count, and which each circuit keeps. (edges,), (samples, 3, edges)"""
    stored = np.load(reference / f"{name}.npz")
    ends = zip(stored["sender"].tolist(), stored["receiver"].tolist(), strict=True)
    edges = [GRAPH.edge_index(f"{node(*divmod(one, 29))}->{node(*divmod(other, 29))}") for one, other in ends]
    return np.array(edges), np.unpackbits(stored["kept"], axis=2).astype(bool)


def on_their_circuits(reference):
    """Cluster all their samples, and judge the two claims on the samples that they chose."""
    skills, rows = {}, []
    for name in (*INPUTS, "icl_sst2"):
        (edges, kept), chosen = their_circuits(reference, name), np.load(reference / f"{name}.npz")["chosen"]
        background, original, alone = ([edges[own] for own in kept[:, text]] for text in range(3))
        presence = Presence.of(original, background, alone)
        about = {"builds_on": list(skills)}
        skills[name] = SkillPaths(GRAPH, presence.among(np.flatnonzero(chosen)), np.ones(GRAPH.size), 0.6, 1, about)
        for one in clusters_of(presence, 2, 0.6, 0) if name in INPUTS else ():
            sizes = "{:.1%}, {:.1%}".format(*kept[one.groups][:, [1, 0]].mean((0, 2)))
            tested = [one.found_edges, one.confirmed_edges, one.support, one.null_support, one.p_value]
            rows.append([name, len(one.groups), f"{chosen[one.groups].sum()} of {chosen.sum()}", sizes, *tested])
    header = ["Skill", "Samples", "Of their chosen", "Sizes", "Found", "Confirmed", "Support", "Null", "p"]
    print(markdown(header, rows), json.dumps(claims(skills, 0)), sep="\n")


def beside_theirs(result, reference, out, name):
    """Their files do not say which text each circuit is of, so any two samples' circuits are compared."""
    edges, kept = their_circuits(reference, name)
    theirs = kept[:, 1]
    files = [file for cluster in result.clusters(f"their {name}") for file in cluster.about["files"]["original"]]
    ours = np.array([ww.load(out / "authors" / file).kept[edges] for file in files])
    shuffled = np.random.default_rng(0).permuted(ours, axis=1)
    figures = [jaccard(theirs, theirs), jaccard(ours, ours), jaccard(ours, theirs), jaccard(shuffled, theirs)]
    how_often = np.corrcoef(ours.mean(0), theirs.mean(0))[0, 1]
    return [name, f"{theirs.mean():.0%}, {ours.mean():.0%}", *(f"{one:.2f}" for one in (*figures, how_often))]


def judged(result, name):
    def kept(form, *keys):
        return ", ".join(f"{result.validation[name][form][key]['accuracy']:.2f}" for key in keys)

    counts, layer = result[name].counts(), result.findings["stratification"]["mean_layer"][name]
    removals = [
        kept(form, *keys)
        for form in ("whole", "minimal")
        for keys in (("paths", "as_strong"), ("from_model", "ordinary"))
    ]
    return [name, result[name].about["samples"], counts["minimal_count"], layer and f"{layer:.1f}", *removals]


def main(reference, data, out):
    on_their_circuits(reference)
    results = {recipe: studied(recipe, reference, data, out) for recipe in ("authors", "default")}
    header = ["Skill", "Size: theirs, ours", "Two of theirs", "Two of ours", "One of each", "By chance", "r by edge"]
    print(markdown(header, [beside_theirs(results["authors"], reference, out, name) for name in INPUTS]))
    removed = [
        f"{form}: {which}" for form in ("All", "Minimal") for which in ("paths, as strong", "own, ordinary text")
    ]
    rows = [[recipe, *judged(result, name)] for recipe, result in results.items() for name in result.skills]
    print(markdown(["Recipe", "Skill", "Samples", "Minimal paths", "Mean layer", *removed], rows))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
