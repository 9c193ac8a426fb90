"""The page of a 3-layer bfloat16 Qwen3, set against the report's figures."""

import re
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

import opgraph as og
from opgraph.views.advice import advice_for
from opgraph.views.breakdown import by_module
from opgraph.views.memory import binary_size
from opgraph.views.report import report
from tests.explorer.browser import press, search, titles
from tests.explorer.samples import qwen3_graph
from tests.profiles.writing import Row, write_table

SLOW_MODULE = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def graph():
    return og.optimize(qwen3_graph())


@pytest.fixture(scope="module")
def reported(graph):
    return report(graph)


@pytest.fixture(scope="module")
def address(graph, tmp_path_factory):
    return og.explore(graph, path=tmp_path_factory.mktemp("qwen3") / "plan.html").as_uri()


@pytest.fixture
def page(tab, address):
    tab.goto("about:blank")
    tab.goto(address)
    return tab


def group(page, title):
    return page.locator(f"#canvas .item:has(> .title:text-is('{title}'))")


def ranked(page, what):
    return page.locator(f"#costliest-{what} .rank .name").all_text_contents()


def is_within(page, inner, outer):
    a, b = (page.locator(x).first.bounding_box() for x in (inner, outer))
    sides = ("x", "width"), ("y", "height")
    return all(b[at] - 1 <= a[at] <= b[at] + b[size] - a[size] + 1 for at, size in sides)


def test_it_opens_on_legible_modules_with_the_reports_figures(page, reported):
    assert {"embed_tokens", "layers.0", "layers.2", "lm_head"} <= set(titles(page, ".module"))
    assert not titles(page, ".call")
    assert is_within(page, "#drawing", "#canvas")
    assert group(page, "layers.1").locator("> .title").bounding_box()["height"] >= 11

    modules = by_module(reported)
    assert ranked(page, "modules") == list(modules)[:5]
    layers = [module for name, module in modules.items() if name.startswith("model.layers.*")]
    kernels, casts, copies = (
        sum(getattr(module, field) for module in layers) // 3
        for field in ("kernels", "casts", "copies")
    )
    time = sum(module.duration_us for module in layers) / 3
    figures = f"{time:.3g} µs · {kernels} kernels · {casts} casts · {copies} copies"
    assert group(page, "layers.1").locator("> .detail").text_content() == figures
    expect(page.locator("#peak")).to_contain_text(binary_size(reported.memory.peak))


def test_the_rankings_and_the_advice_lead_to_nodes(page, graph, reported):
    times = Counter()
    for kernel in reported.launches.kernels:
        times[f"{Path(kernel.place.file).name}:{kernel.place.line}"] += kernel.duration_us
    assert ranked(page, "lines") == [line for line, _ in times.most_common(5)]
    page.locator("#costliest-lines .rank").nth(3).click()
    assert is_within(page, "#canvas .selected", "#canvas")
    expect(page.locator("#inspector")).to_contain_text(ranked(page, "lines")[3])
    page.click("#costliest-modules .rank:has-text('model.layers.*.self_attn')")
    assert titles(page, ".selected") == ["self_attn"]

    page.click("text=← Overview")
    best = advice_for(graph, reported.launches).ranked[0]
    card = page.locator("#inspector .advice").first
    for words in best.first.text, best.first.code, f"{best.saving.kernels} kernels fewer":
        expect(card).to_contain_text(words)
    card.locator(".link").first.click()
    assert titles(page, ".selected")
    expect(page.locator("#inspector")).to_contain_text(best.first.text)


def test_a_profile_decides_the_ranking_and_the_shades(tab, graph, reported, tmp_path):
    kernels = [x for x in reported.launches.kernels if x.core is not og.ascend.Core.MEMCPY]
    rows = [Row(f"{x.op}_{x.op}", 900 if x.origin.module == SLOW_MODULE else 1) for x in kernels]
    profile = write_table(rows * 2, tmp_path / "kernel_details.csv")
    tab.goto(og.explore(graph, path=tmp_path / "plan.html", profile=profile).as_uri())
    expect(tab.locator("#shading")).to_contain_text("measured time")
    assert titles(tab, ".heat-4") == ["layers.1"]
    assert re.match(r"model.layers.\*.mlp.up_proj\s+902 µs", tab.inner_text(".rank"))
    tab.click(".rank")
    assert tab.text_content("#inspector h3") == SLOW_MODULE
    tab.click("#costliest-lines .rank")
    expect(tab.locator("#inspector")).to_contain_text("900 µs measured")


def test_search_finds_the_real_copies_and_shows_every_match(page, reported):
    options = page.locator("#matches [role=option]")
    page.fill("#search", "copy")
    totals, texts = reported.launches.totals, options.all_text_contents()
    header = f"{len(texts)} matches, which launch {totals.copies} kernels"
    expect(page.locator("#matches")).to_contain_text(header)
    stated = [int(count) for text in texts for count in re.findall(r"(\d+) kernels", text)]
    assert len(texts) - len(stated) + sum(stated) == totals.copies > len(texts)
    assert not options.filter(has_text="no-op").count()
    page.fill("#search", "AI CPU")  # whose nodes launch other kernels too
    expect(page.locator("#matches")).to_contain_text(
        f"launch {totals.ai_cpu} kernels · {totals.ai_cpu_us:.3g} µs"
    )
    page.fill("#search", "no-op")
    while page.is_visible("#matches .link"):
        page.click("#matches .link")
    texts = options.all_text_contents()
    assert all("no-op" in text for text in texts)
    assert page.inner_text("#matches > .note").startswith(f"{len(texts):,} matches")
    assert len(texts) > 500

    for query, expected in {
        "layers.1.mlp": "mlp model.layers.1.mlp",
        "transpose": "View transpose",
        "aten::silu": "aclnnSilu",
        "torch.ops.aten.linear.default": "aclnnMatmul",
        "aten::diff": "aclnn",
        "variance + self.variance_epsilon": "aclnnAdds",
        "cast no-op": "Cast no-op",
    }.items():
        page.fill("#search", query)
        assert options.first.text_content().startswith(expected), query


def view(page):
    return {
        "step": page.inner_text("#steps [aria-current=true] .name"),
        "selected": titles(page, ".selected"),
        "details": page.text_content("#inspector h3"),
        "theme": page.text_content("#theme"),
        "grouping": page.input_value("#grouping"),
        "modules": (page.is_checked("#modules"), bool(titles(page, ".module"))),
    }


def test_a_reload_back_and_a_link_keep_the_view(page):
    first, first_titles = view(page), titles(page)
    search(page, "layers.1 swish")
    press(page, "t", "End")
    fused, link = view(page), page.url
    assert (fused["step"], fused["selected"], fused["theme"]) == ("fuse", ["Swish"], "Light")
    assert is_within(page, "#canvas .selected", "#canvas")
    page.reload()
    assert view(page) == fused
    page.uncheck("#modules")
    page.select_option("#grouping", "call")
    changed = view(page)
    page.goto("about:blank")
    page.go_back()
    assert view(page) == changed
    page.go_back()
    page.go_back()
    assert view(page) == fused
    for _ in range(3):
        page.go_back()
    assert (view(page), titles(page)) == (first, first_titles)
    page.goto("about:blank")
    page.goto(link)
    assert view(page) == fused
    assert is_within(page, "#canvas .selected", "#canvas")


def test_buffers_are_listed_and_zoomed_and_fit_holds(page, reported):
    search(page, "layers.0 swish")
    page.click("#fit")
    page.click("#memory summary")
    page.wait_for_function("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    assert is_within(page, "#drawing", "#canvas")
    page.select_option("#chart", "fused")
    assert page.locator("#memory").bounding_box()["height"] < 300
    assert page.locator("#plot button").count() == len(reported.plan.buffers)
    before = page.locator("#plot").bounding_box()["width"]
    page.click("#chart-in")
    assert page.locator("#plot").bounding_box()["width"] == pytest.approx(2 * before, 0.1)
    page.locator("#holders .link").nth(10).click()
    expect(page.locator("#plot .chosen span")).to_be_visible()
    assert is_within(page, "#plot .chosen", "#memory .frame")
    assert (view(page)["step"], len(view(page)["selected"])) == ("fuse", 1)


@pytest.mark.parametrize(("width", "height"), [(900, 700), (600, 800), (390, 800)])
def test_a_small_window_shows_the_matches_the_node_and_its_details(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.fill("#search", "copy")
    expect(page.locator("#matches")).to_be_in_viewport(ratio=1)
    press(page, "Enter")
    for part in "#inspector h3", "#canvas .selected", "#costliest-modules .rank >> nth=0":
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
