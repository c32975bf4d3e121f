"""A slow, obvious version of the engine: one text at a time, and a private stream for every receiver.

It shares no code with the engine. A head's q comes from running the model's own norm and projection on
that receiver's stream and keeping that head's slice; a head's output, from running the output projection
with the other heads zeroed.
"""

import copy
from contextlib import ExitStack

import torch

NAMES = {  # blocks, final norm, attention, projections, out, norm before attention, before the MLP
    "gpt2": ("h", "ln_f", "attn", ["c_attn"], "c_proj", "ln_1", "ln_2"),
    "gpt_neox": ("layers", "final_layer_norm", "attention", ["query_key_value"], "dense"),
    "phi3": ("layers", "norm", "self_attn", ["qkv_proj"], "o_proj"),
}
LLAMA = ("layers", "norm", "self_attn", ["q_proj", "k_proj", "v_proj"], "o_proj")
POST_NORMED = {"gemma2": ("input_layernorm", "pre_feedforward_layernorm"), "olmo2": (None, None)}
POST_NORMED["gemma3_text"] = POST_NORMED["gemma2"]


def ungrouped(module):
    """The same function as a model with a key and a value for every query head."""
    config = copy.deepcopy(module.config)
    heads, shared = config.num_attention_heads, getattr(config, "num_key_value_heads", None)
    if shared in (None, heads):
        return copy.deepcopy(module)

    def repeat(weight):
        return weight.unflatten(0, (shared, -1)).repeat_interleave(heads // shared, 0).flatten(0, 1)

    weights = dict(module.state_dict())
    for name, weight in weights.items():
        if "qkv_proj" in name:
            q, k, v = weight.split([len(weight) * n // (heads + 2 * shared) for n in (heads, shared, shared)])
            weights[name] = torch.cat([q, repeat(k), repeat(v)])
        elif "k_proj" in name or "v_proj" in name or ("k_norm" in name and config.model_type == "olmo2"):
            weights[name] = repeat(weight)
    config.num_key_value_heads = heads
    with torch.random.fork_rng():
        wide = type(module)(config).to(module.dtype).eval()
    wide.load_state_dict(weights)
    for name, buffer in module.named_buffers():
        wide.get_buffer(name).copy_(buffer)
    return wide


class Oracle:
    def __init__(self, module):
        self.module = ungrouped(module).requires_grad_(False)
        self.kind, self.heads = module.config.model_type, module.config.num_attention_heads
        self.names = (*NAMES.get(self.kind, LLAMA), "input_layernorm", "post_attention_layernorm")[:7]
        if self.kind in POST_NORMED:
            self.names = (*LLAMA, *POST_NORMED[self.kind])
        self.parallel = getattr(module.config, "use_parallel_residual", False)

    def ends(self):
        """The blocks, and the final norm."""
        return (getattr(self.module.base_model, name) for name in self.names[:2])

    def run(self, tokens, change=lambda receiver, senders: 0, shift=0):
        """Logits and each sender's output. `change` gives what to add to a receiver's stream."""
        (blocks, final), outputs = self.ends(), {}

        def start(_, args):
            outputs["input"] = args[0][0] + shift
            return outputs["input"][None], *args[1:]

        with ExitStack() as stack:
            stack.enter_context(blocks[0].register_forward_pre_hook(start))
            for layer, block in enumerate(blocks):
                for handle in self.hook(layer, block, outputs, change):
                    stack.enter_context(handle)
            stack.enter_context(final.register_forward_pre_hook(lambda _, a: a[0] + change("logits", outputs)))
            return self.module(torch.tensor([tokens]), use_cache=False).logits[0], outputs

    def hook(self, layer, block, outputs, change):
        attention, seen = getattr(block, self.names[2]), {}
        projections = [getattr(attention, name) for name in self.names[3]]
        out = getattr(attention, self.names[4])
        norm, mlp_norm = (name and getattr(block, name) for name in self.names[5:])
        yield block.register_forward_pre_hook(lambda _, a: seen.update(stream=a[0], before=dict(outputs)))

        def project(projection, _, output):
            roles = "qkv" if len(projections) == 1 else "qkv"[projections.index(projection)]
            slices = [(role, head) for role in roles for head in range(self.heads)]
            if self.kind == "gpt_neox":
                slices.sort(key=lambda item: item[1])
            parts = []
            for place, (role, head) in enumerate(slices):
                own = seen["stream"] + change(f"a{layer}.h{head}<{role}>", seen["before"])
                parts.append(projection.forward(norm.forward(own) if norm else own).chunk(len(slices), -1)[place])
            return torch.cat(parts, -1)

        def heads_out(_, args, total):
            z = args[0]
            owner = torch.arange(z.shape[-1]) // (z.shape[-1] // self.heads)
            for head in range(self.heads):
                alone = out.forward(z * (owner == head)) - out.forward(z * 0)
                if self.kind in POST_NORMED:  # the norm multiplies each feature by one number
                    alone = alone * block.post_attention_layernorm.forward(total) / total
                outputs[f"a{layer}.h{head}"] = alone[0]

        for projection in projections:
            yield projection.register_forward_hook(project)
        yield out.register_forward_hook(heads_out)
        yield (mlp_norm or block.mlp).register_forward_pre_hook(
            lambda _, a: a[0] + change(f"m{layer}", seen["before"] if self.parallel else outputs)
        )
        last = block.post_feedforward_layernorm if self.kind in POST_NORMED else block.mlp
        yield last.register_forward_hook(lambda _, __, output: outputs.update({f"m{layer}": output[0]}))

    def replacements(self, pair, answer):
        """Each sender's counterfactual output at each position, and which positions have one."""
        other = pair.other + (pair.other_answer or answer)[:-1]
        outputs = self.run(other)[1]
        common = 0
        while common < min(len(pair.prompt), len(pair.other)) - 1 and pair.prompt[common] == pair.other[common]:
            common += 1
        source, has = [], []
        for position in range(len(pair.prompt) + len(answer) - 1):
            there = position if position < common else position - len(pair.prompt) + len(pair.other)
            has.append(position < common or common <= there < len(other))
            source.append(there if has[-1] else 0)
        return {name: output[source] for name, output in outputs.items()}, torch.tensor(has)[:, None]

    def loss(self, pair, metric, logits_of):
        """`logits_of` runs the prompt followed by an answer."""

        def log_probs(answer, logits_of=logits_of):
            return logits_of(answer)[len(pair.prompt) - 1 :].log_softmax(-1)

        def chance(answers):
            return sum(log_probs(a)[range(len(a)), a].sum().exp() for a in answers)

        if metric == "kl":
            clean = log_probs(pair.answers[0], lambda answer: self.run(pair.prompt + answer[:-1])[0])
            return (clean.exp() * (clean - log_probs(pair.answers[0]))).sum(-1).mean()
        if metric == "nll":
            return -chance(pair.answers).log() / (sum(map(len, pair.answers)) / len(pair.answers))
        right, wrong = chance(pair.answers), chance(pair.wrong)
        return wrong - right if metric == "prob-diff" else wrong.log() - right.log()

    def patched(self, pair, metric, weights, fixed=None):
        """The loss with edges mixed. `weights` maps names to weights; `fixed` senders to constants."""

        def logits_of(answer):
            others, has = (fixed, 1) if fixed else self.replacements(pair, answer)

            def change(receiver, senders):
                return sum((1 - weights[f"{s}->{receiver}"]) * (others[s] - own) * has for s, own in senders.items())

            return self.run(pair.prompt + answer[:-1], change)[0]

        return self.loss(pair, metric, logits_of)

    def scores(self, pair, metric, steps=0):
        """Edge name -> score, as the derivative of the loss by how far the edge is moved."""
        moves = {}

        def logits_of(answer, share):
            tokens = pair.prompt + answer[:-1]
            others, has = self.replacements(pair, answer)
            differences = {name: (others[name] - own) * has for name, own in self.run(tokens)[1].items()}

            def change(receiver, senders):
                for sender in senders:
                    moves.setdefault(f"{sender}->{receiver}", torch.zeros((), dtype=torch.float64, requires_grad=True))
                return sum(moves[f"{sender}->{receiver}"] * differences[sender] for sender in senders)

            return self.run(tokens, change, share * differences["input"])[0]

        shares = [1 - k / steps for k in range(steps)] or [0]
        total = sum(self.loss(pair, metric, lambda answer, s=share: logits_of(answer, s)) for share in shares)
        return dict(zip(moves, torch.autograd.grad(total / len(shares), list(moves.values())), strict=True))


def in_graph_order(graph, by_name):
    assert len(by_name) == graph.size
    return torch.stack([by_name[graph.edge_name(edge)] for edge in range(graph.size)])
