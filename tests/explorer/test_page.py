"""The page, driven in headless Chromium as a reader would."""

import inspect
import re
from collections import Counter
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import opgraph as og
from opgraph import aclnn, l0
from opgraph.backends.cpu import generated_code
from tests.explorer.browser import go_to_step, item, press, search, titles
from tests.explorer.samples import HOSTILE_NAMES, chain_graph, named_graph, step, step_graph
from tests.programs import random_program

NODE = ":is(.cast, .copy, .idle, .view, .work)"


def drawn_ops(graph):
    return Counter(node.op.name for node in graph.nodes if node.op is not l0.Constant)


def test_steps_mark_what_they_remove_add_and_change(explore):
    page = explore(step_graph())
    expect(page.locator("#assumptions")).to_contain_text("from a model, not from hardware")
    assert Counter(titles(page, ".call")) == Counter(re.findall(r"= (aclnn\w+)", str(step_graph())))
    go_to_step(page, "casts")
    # The mask went from bool to float16 to float32.
    details = page.locator("#canvas .item.removed > .detail").all_text_contents()
    assert details == ["bool → f16", "f16 → f32"]
    assert page.locator("#canvas .item.added > .detail").all_text_contents() == ["bool → f32"]
    assert titles(page, ".changed") == ["LpLoss"]
    for kind in ".removed", ".added", ".changed":
        item(page, kind, "").click()
        expect(page.locator("#inspector")).to_contain_text("casts.fold_chain")
        expect(page.locator("#inspector")).to_contain_text("The middle type loses nothing")
    page.uncheck("#ghosts")
    assert not titles(page, ".removed")


@pytest.mark.parametrize("seed", range(3))
def test_every_step_draws_its_graph_without_overlaps(explore, seed):
    optimized = og.optimize(random_program(seed).graph)
    page = explore(optimized)
    press(page, "e")
    for graph in [optimized.account.before] + [x.after for x in optimized.account.steps]:
        assert Counter(titles(page, f"{NODE}:not(.removed)")) == drawn_ops(graph)
        boxes = page.locator("#canvas .item:not(.open) > .title").evaluate_all(
            "(titles) => titles.map((x) => x.previousSibling.getBoundingClientRect().toJSON())"
        )
        for a, b in combinations(boxes, 2):
            apart = a["right"] <= b["left"] or b["right"] <= a["left"]
            assert apart or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
        press(page, "]")
    page.select_option("#grouping", "none")
    page.uncheck("#ghosts")
    reads = [value for node in graph.nodes for value in set(node.operands)] + [*graph.outputs]
    assert page.locator("#canvas .arrow").count() == sum(x.op is not l0.Constant for x in reads)


def test_a_node_shows_its_call_its_line_and_its_910b_kernel(explore):
    page = explore(step_graph())
    assert "f32[8,16] strided" in page.locator("#canvas .strided .type").all_text_contents()
    assert titles(page, ".copy") == ["Contiguous"]
    page.click("#fit")
    item(page, ".ai-cpu", "Cumprod").click()
    lines, first = inspect.getsourcelines(step)
    details = page.inner_text("#inspector")
    assert f"samples.py:{first + 3}" in details
    assert lines[3].strip() in details
    assert re.search(r"axes\s+\(1,\)", details)
    # It reads and writes 8 x 16 x 4 bytes, which adds half a microsecond to the AI CPU's floor.
    assert re.search(r"aclnnCumprod_\w+\s+AI CPU · 101 µs · 1.02 kB moved", details)


def test_a_cast_that_stays_shows_a_value_that_proves_it(explore):
    page = explore(lambda x: aclnn.cast(aclnn.cast(x, "float16"), "float32"), og.spec("float32[4]"))
    press(page, "End")
    item(page, ".cast", "Cast").click()
    proof = re.search(r"Proof: (\S+) gives (\S+), and", page.inner_text("#inspector"))
    given, kept = map(float, proof.groups())
    with np.errstate(over="ignore"):
        assert float(np.float16(given)) == kept != given


def test_a_kernel_shows_its_code(explore):
    page = explore(step_graph())
    press(page, "End")
    for number, texts in enumerate(generated_code(og.optimize(step_graph()))):
        code = "\n\n".join(texts)
        item(page, ".kernel", f"kernel {number}").click()
        expect(page.locator("#inspector .code")).to_contain_text("define")
        assert page.text_content("#inspector .code") == code
    page.click("text=Enlarge")
    assert page.text_content("#listing pre") == code


def test_the_summary_and_the_workspace(explore):
    page = explore("aclnnGtTensor", og.spec("float16[1000]"), og.spec("float32[1000]"))
    rows = [row.split("\t") for row in page.locator("#costs tr").all_inner_texts()]
    # The cast reads 2 kB and writes 4; Greater reads 8 and writes 1. Fused, the 4 + 4 go.
    assert ["kernels", "2", "2", "1"] in rows
    assert ["moved", "15 kB", "15 kB", "7 kB"] in rows
    assert ["time", "3.3 µs", "3.3 µs", "1.65 µs"] in rows  # a floor of 1.6 for each kernel
    press(page, "End", "w")
    page.select_option("#chart", "written")
    page.click("#plot button:has-text('f32[1000]')")
    assert titles(page, ".selected") == ["Cast"]
    expect(page.locator("#steps [aria-current=true]")).to_contain_text("documented")


def test_keys_search_and_the_pointer(explore):
    page = explore(step_graph(rows="N"))
    press(page, "c")
    assert titles(page, NODE) == ["View"]
    search(page, "greater bool[N")
    assert titles(page, ".selected") == ["Greater"]
    press(page, "ArrowDown")
    assert titles(page, ".selected") == ["Cast"]
    press(page, "Backspace", "Enter")
    assert titles(page, ".selected") == ["aclnnGtTensor"]
    assert titles(page, NODE) == ["View"]
    item(page, ".call", "aclnnGtTensor").dblclick()
    assert "Greater" in titles(page)

    def place():
        return page.locator("#canvas .selected > .shape").bounding_box()

    before = place()
    page.mouse.move(320, 400)
    page.mouse.down()
    page.mouse.move(370, 430)
    page.mouse.up()
    assert [place()["x"] - before["x"], place()["y"] - before["y"]] == pytest.approx([50, 30], 0.01)
    press(page, "+")
    assert place()["width"] == pytest.approx(1.25 * before["width"], 0.01)
    page.fill("#search", "nothing of the kind")
    expect(page.locator("#matches")).to_contain_text("Nothing in this step matches")


def test_names_stay_text_in_the_page_and_in_the_saved_picture(explore):
    @og.rule(l0.Abs)
    def hostile(node):
        """<img src=x> </script>"""
        return node.operands[0]

    page = explore(named_graph(), title=HOSTILE_NAMES[0], passes=[hostile])
    assert page.text_content("#title") == HOSTILE_NAMES[0]
    for name in HOSTILE_NAMES:
        search(page, name)
        assert page.text_content("#inspector h3") == name
    press(page, "]", "Escape", "t")
    expect(page.locator("#inspector")).to_contain_text("<img src=x> </script>")
    assert page.locator("img").count() == 0
    expect(page.locator("body")).to_have_css("background-color", "rgb(23, 27, 34)")
    with page.expect_download() as saving:
        page.click("#save")
    picture = ElementTree.parse(saving.value.path())
    texts = {text.text: text for text in picture.iterfind(".//{*}text")}
    assert set(HOSTILE_NAMES[1:]) <= set(texts)
    assert "line-through" in texts["Abs"].get("text-decoration")
    assert texts["Add"].get("fill") == "rgb(227, 232, 240)"


def test_a_model_opens_on_its_layers(explore):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    page = explore(model, torch.zeros(1, 4, 8))
    assert {"layers.0", "layers.1"} <= set(titles(page, ".module"))
    assert not titles(page, ".cast")
    press(page, "End")
    search(page, "layers.1.linear2.weight")
    around = page.locator("#canvas .item:has(.selected) > .title").all_text_contents()
    assert {"layers.1", "linear2"} <= set(around)
    page.uncheck("#modules")
    assert not titles(page, ".module")


def test_a_long_program_is_cut_into_parts(explore):
    page = explore(chain_graph(89))
    assert titles(page, ".part") == ["part 1 of 3", "part 2 of 3", "part 3 of 3"]
    press(page, "e")
    assert titles(page).count("Sin") == 89


@pytest.mark.parametrize("function", [lambda x: x, lambda x: None], ids=["identity", "nothing"])
def test_a_graph_without_nodes(explore, function):
    page = explore(function, og.spec("float32[0]"))
    press(page, "End", "ArrowDown", "Enter", "0")
    assert titles(page, ".selected") == ["x"]


def test_an_opaque_call_is_drawn_and_its_time_is_unknown(explore):
    def reduced(x):
        return x.tracer.opaque("all_reduce", "it is collective", [x * x], [x.spec])[0]

    page = explore(og.trace(reduced, "float32[4]"))
    expect(page.locator("#assumptions")).to_contain_text("Opaque: 1 of 2 calls")
    item(page, ".opaque", "Opaque").click()
    expect(page.locator("#inspector")).to_contain_text("time of an opaque call are unknown")


def update(cache, x):
    aclnn.inplace_add(cache[:, 1:5], x, 1)
    return aclnn.exp(cache)


def around_opaque(x):
    reduced = x.tracer.opaque("all_reduce", "it is collective", [x * x], [x.spec])[0]
    return aclnn.sin(reduced)


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (update, ["float32[4,8]", "float32[4,4]"]),
        (update, ["float32[N,8]", "float32[N,4]"]),
        (around_opaque, ["float32[4]"]),
    ],
)
def test_the_fused_kernels_are_counted_alike_everywhere(explore, function, specs):
    page = explore(function, *map(og.spec, specs))
    press(page, "End", "w")
    page.select_option("#chart", "fused")
    assert titles(page, ".kernel") == ["kernel 0", "kernel 1"]
    assert page.inner_text("#costs tr:has-text('kernels') td:last-child") == "2"
    expect(page.locator("#steps [aria-current=true]")).to_contain_text("2 kernels")
    expect(page.locator("#inspector")).to_contain_text("2 fused kernels")
    expect(page.locator("#caption")).to_contain_text("2 kernels")


def test_a_refusal_is_found_and_its_card_leads_to_the_call(explore):
    page = explore(lambda x: aclnn.abs(x.T), og.spec("bfloat16[2,2]"), chip="910A")
    page.click("#inspector .card.alarm .link")
    assert titles(page, ".selected") == ["Abs"]
    expect(page.locator("#inspector")).to_contain_text("The 910 refuses it")
    press(page, "Escape")
    search(page, "refused")
    assert titles(page, ".selected") == ["Abs"]


def test_results_have_the_names_of_their_keys(explore):
    page = explore(lambda x: {"loss": aclnn.sin(x), "logits": aclnn.cos(x)}, og.spec("float32[2]"))
    assert sorted(titles(page, ".output")) == ["logits", "loss"]


def test_any_address_shows_a_view(explore):
    page = explore(step_graph())
    page.goto(f"{page.url}#step=99&select=<b>&group=constructor&memory=__proto__&theme=x")
    expect(page.locator("#steps [aria-current=true]")).to_contain_text("fuse")
    assert page.input_value("#grouping") == "kernel"
    assert not titles(page, ".selected")


def test_a_training_step_opens_on_a_few_groups(explore):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
    optimizer = torch.optim.AdamW(model.parameters())

    def train(x):
        model(x).sum().backward()
        optimizer.step()

    page = explore(og.record(train, torch.zeros(2, 4)))
    assert "outputs" in titles(page, ".run")
    assert not titles(page, ".weight") + titles(page, ".output") + titles(page, ".part")
