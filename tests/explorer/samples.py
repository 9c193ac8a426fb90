"""Programs to look at."""

import opgraph as og
from opgraph import aclnn, l0
from opgraph.ir import Graph, Input

HOSTILE_NAMES = (
    '</script><img src=x onerror="console.log(1)">',
    "<!--<script> \"a\" 'b' \\N \\",
    "输入 张量",
    "**x** `y` _z_ $$a$$ ${title} &amp; #35;",
    "end; a --> b | c]) %% fa:fa-car",
)


def step(x, threshold, grad):
    mask = aclnn.cast(aclnn.gt_tensor(x, threshold), "float16")
    slope = aclnn.hardsigmoid_backward(grad.T, aclnn.cast(x, "float32"))
    return aclnn.l1_loss(slope, mask, "mean"), aclnn.cumprod(slope, 1)


def step_graph(rows=8):
    specs = f"float16[{rows},16]", "float32[16]", f"float32[16,{rows}]"
    return og.trace(step, *map(og.spec, specs))


def named_graph(names=HOSTILE_NAMES):
    inputs = [Input(spec=og.spec("float32[2]"), name=name) for name in names]
    return Graph.of(inputs, [l0.Abs(sum(inputs[1:], inputs[0]))])


def chain_graph(calls):
    def chain(x):
        for _ in range(calls):
            x = aclnn.sin(x)
        return x

    return og.trace(chain, og.spec("float32[4]"))


def qwen3_graph():
    """Three layers in bfloat16, as transformers defines them."""
    import torch
    import transformers

    sizes = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3Config(**sizes, **heads, num_hidden_layers=3, use_cache=False)
    model = transformers.Qwen3ForCausalLM(config).to(torch.bfloat16).eval()
    return og.from_torch(model, torch.zeros((1, 16), dtype=torch.int64))
