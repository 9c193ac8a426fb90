"""transformers' caches go in and out of a graph, and outputs keep their keys."""

import copy
import pickle

import pytest
import torch
import transformers
from torch.export import Dim

import opgraph as og
from opgraph.pytorch.tensors import to_torch
from tests.pytorch.eager import randn
from tests.pytorch.test_models import TEXT

IDS = torch.arange(12)[None] * 7 % 50


def assert_logits(got, model, start, stop):
    expected = model(IDS[:, :stop], use_cache=False).logits[:, start:]
    torch.testing.assert_close(to_torch(got.logits), expected, rtol=1e-4, atol=1e-4)


def filled(model, count, cache=None):
    return model(IDS[:, :count], cache=cache).cache


def step_for(model, cache, dynamic_shapes=None, backend="numpy"):
    examples = {"input_ids": IDS[:, :1], "cache": cache}
    return og.compile(og.from_torch(model, examples, dynamic_shapes), backend)


def decoder(family, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, f"{family}ForCausalLM")
    sizes = TEXT | {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 8}
    config = kind.config_class(**sizes, initializer_range=0.3, **settings)
    return kind(config).eval().requires_grad_(False)


def test_a_prompt_and_then_tokens_with_a_growing_cache():
    model = decoder("Qwen3")
    result = og.compile(og.from_torch(model, IDS[:, :3]), "numpy")(IDS[:, :3])
    example = filled(model, 5)
    step = step_for(model, example, [None, {2: Dim("past")}], "cpu")
    for index in range(3, 8):
        result = step(IDS[:, index : index + 1], result.cache)
        assert_logits(result, model, index, index + 1)
    assert example.get_seq_length() == 5
    assert_logits(step(input_ids=IDS[:, 5:6], cache=example), model, 5, 6)
    keys = to_torch(result.cache["layers"][0]["keys"])
    torch.testing.assert_close(keys, filled(model, 8).layers[0].keys)


def test_a_static_cache_is_written_in_place():
    model = decoder("Llama")
    cache = filled(model, 3, transformers.StaticCache(model.config, max_cache_len=12))
    step = step_for(model, copy.deepcopy(cache))
    for index in range(3, 6):
        assert_logits(step(IDS[:, index : index + 1], cache), model, index, index + 1)
    torch.testing.assert_close(cache.layers[0].values[:, :, :6], filled(model, 6).layers[0].values)


def test_a_sliding_window_keeps_its_shapes_so_its_position_is_checked():
    model = decoder("Mistral", sliding_window=4)
    step = step_for(model, filled(model, 6))
    assert_logits(result := step(IDS[:, 6:7], filled(model, 6)), model, 6, 7)
    with pytest.raises(og.OpgraphError, match="cumulative_length"):
        step(IDS[:, 7:8], result.cache)


def test_a_sliding_window_at_any_position():
    model = decoder("Mistral", sliding_window=4)
    step = step_for(model, cache := filled(model, 6), [None, {2: Dim.AUTO}])
    for index in range(6, 10):
        result = step(IDS[:, index : index + 1], cache)
        assert_logits(result, model, index, index + 1)
        cache = result.cache


def test_another_number_that_the_model_advances_is_refused():
    class State:
        def __init__(self):
            self.total, self.steps = randn(3), 1

    def step(state):
        state.steps += 1
        return state.total * state.steps

    with pytest.raises(og.OpgraphError, match="changes the Python number State_steps"):
        og.from_torch(step, state := State())
    assert state.steps == 1


class Keyed(torch.nn.Module):
    def forward(self, x):
        return {"sum": x + 1, "parts": (x * 2, x * 3)}


@pytest.mark.parametrize("is_exported", [False, True])
def test_outputs_keep_their_keys(is_exported):
    x = randn(3)
    given = (torch.export.export(Keyed(), (x,)),) if is_exported else (Keyed(), x)
    graph = og.parse(str(og.from_torch(*given)))
    assert [item.name for item in og.to_onnx(graph).graph.output] == ["sum", "parts_0", "parts_1"]
    run = og.compile(graph)
    for _ in range(4):  # the later calls take the native entry
        first, _, last = result = pickle.loads(pickle.dumps(run(x)))
        assert result.sum is result["sum"] is result[0] is first
        assert (first.tolist(), last.tolist()) == ((x + 1).tolist(), (x * 3).tolist())


def test_a_failed_export_gives_its_line_and_points_to_record():
    def branches(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(og.OpgraphError) as caught:
        og.from_torch(branches, randn(3))
    cause, place, advice = str(caught.value).splitlines()
    assert "depends on the values in a tensor" in cause
    assert place.endswith("return x if x.sum() > 0 else -x")
    assert advice.startswith("og.record")
