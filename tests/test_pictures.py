"""The page and the SVG files, in Chromium."""

import math
import xml.etree.ElementTree as ElementTree

import pytest

from support import HOSTILE_NAMES, ROOT, SAMPLES, SVG, Trace, hostile_net, tensor, transformer_step

PEAKS = ("--peak-flops", "100G", "--peak-bandwidth", "10G")
XSP = ROOT.parent / "shared" / "profiles" / "xsp"


@pytest.fixture
def show(browser, runner):
    """Opens a report. Any message, dialog or request but that for the file fails the test."""
    tab = browser.new_page(viewport={"width": 1366, "height": 768})
    heard = []
    for kind in ("console", "pageerror", "dialog"):
        tab.on(kind, lambda event: heard.append(str(event)))
    tab.on("request", lambda request: request.is_navigation_request() or heard.append(request.url))

    def open_report(source, *flags, form="html"):
        source = source.save(runner.folder) if isinstance(source, Trace) else source
        runner("report", source, "--format", form, "-o", f"report.{form}", *flags)
        tab.goto((runner.folder / f"report.{form}").as_uri())
        return tab

    yield open_report
    tab.close()
    assert heard == []


def net():
    trace = Trace()
    for step in range(5):
        with trace.span("net"):
            with trace.span("block", type="Block"):
                with trace.span("block.fc", type="Linear"):
                    trace.op("aten::linear", 600, [tensor(256, 256)] * 2, tensor(256, 256))
                with trace.span("block.act", type="ReLU"):
                    trace.op("aten::relu", 100, [tensor(256, 256)], tensor(256, 256))
            with trace.span("head", type="Linear"):
                trace.op("aten::linear", 300 if step else 5000, [tensor(1, 256), tensor(1024, 256)], tensor(1, 1024))
    return trace


def chosen(tab):
    """The layer that every view shows as chosen."""
    marks = [tab.get_attribute(f"#{view} .chosen", "data-layer") for view in ("flame", "roofline", "tables")]
    marks.append(str(int(tab.locator(".marker").first.get_attribute("x")) + 1))
    assert len(set(marks)) == 1
    assert f"Layer {marks[0]} of" in tab.inner_text("#details")
    return tab.inner_text("#details h2")


def column(tab, number):
    return [text.lstrip("▾▸") for text in tab.locator(f"#tables td:nth-child({number})").all_text_contents()]


def test_a_layer_chosen_in_one_view_shows_in_all(show):
    tab = show(net(), *PEAKS)
    assert chosen(tab) == "block.fc"
    tab.click("#roofline .dot[data-layer='5']")
    assert chosen(tab) == "head"
    tab.click("#flame .frame[data-layer='4']")
    assert chosen(tab) == "block.act"
    assert "aten::relu" in tab.inner_text("#details ul")
    tab.click("#tables tr[data-layer='5']")
    assert chosen(tab) == "head"
    tab.locator(".strip svg").first.click()
    assert chosen(tab) == "block.fc"
    assert tab.locator("#steps circle title").all_text_contents()[:2] == [
        "Step 1: 5.7 ms, warm-up",
        "Step 2: 1 ms, steady",
    ]


def test_by_keyboard_alone(show):
    tab = show(net(), *PEAKS)
    for view, keys, layer in (
        ("#flame .flame", ["ArrowDown", "ArrowRight", "Enter"], "head"),
        ("#roofline .roofline", ["ArrowRight"], "block.act"),
        ("#order [role=group]", ["ArrowLeft"], "block.fc"),
        ("#tables tr.chosen", ["ArrowDown"], "block.act"),
    ):
        assert any(tab.keyboard.press("Tab") or tab.locator(f"{view}:focus").count() for _ in range(40))
        for key in keys:
            tab.keyboard.press(key)
        assert chosen(tab) == layer
    tab.keyboard.type("/head")
    assert column(tab, 1) == ["net", "head"]
    assert tab.get_attribute("#order .matches", "d") == "M4 0h1V100h-1z"


def test_tables_sort_filter_and_fold(show):
    tab = show(net(), *PEAKS)
    assert column(tab, 3) == ["1,000.00", "700.00", "600.00", "100.00", "300.00"]
    tab.click("#tables tr[data-layer='2'] .twist")
    assert column(tab, 1) == ["net", "block", "head"]
    tab.click("#tables button:text-is('layers')")
    tab.click("#tables th:has-text('duration') >> nth=0 >> button")
    assert column(tab, 2)[:3] == ["block.fc", "head", "block.act"]
    tab.fill("#tables input", "LINEAR")
    assert column(tab, 2) == ["block.fc", "head"]


@pytest.mark.parametrize("form", ["html", "svg"])
def test_the_flame_graph_zooms_and_searches(show, form):
    tab = show(net(), form=form)

    def share(layer):
        return tab.evaluate(
            "at => parseFloat(document.querySelector(`.frame[data-layer='${at}']`).getAttribute('width'))", layer
        )

    assert share(3) == pytest.approx(60)
    tab.click(".frame[data-layer='2']")
    assert share(3) == pytest.approx(600 / 7)
    assert not tab.is_visible(".frame[data-layer='5']")
    tab.click("button:text('Reset zoom')")
    assert share(3) == pytest.approx(60)
    tab.click("#search")
    tab.keyboard.type("linear")
    assert "4, with 90.0% of the width" in tab.text_content("#flame .status" if form == "html" else "#status")


@pytest.mark.parametrize("form", ["html", "svg"])
def test_merged_blocks_open_and_close(show, form):
    tab = show(transformer_step(Trace()), form=form)

    def blocks():
        return [text for text in tab.locator(".frame:visible text").all_text_contents() if text.startswith("layers")]

    assert blocks() == ["layers.* ×3"]
    tab.click("#repeats")
    assert blocks() == ["layers.0", "layers.1", "layers.2"]
    tab.click("#repeats")
    assert blocks() == ["layers.* ×3"]


def test_a_merged_row_leads_to_each_repeat(show):
    tab = show(transformer_step(Trace(), attention_us={1: 120}))
    tab.click("#analysis button:text-is('layers.*.attention')")
    assert tab.inner_text("#details h2") == "layers.1.attention"
    tab.click("#details .repeats button:text-is('layers.2.attention')")
    assert tab.inner_text("#details h2") == "layers.2.attention"
    assert tab.text_content("#flame .chosen title").startswith("layers.*.attention")


def test_the_page_opens_on_the_whole_run(show):
    trace = Trace()
    for step in range(60):
        trace.call("encoder", 100 + step % 20, inputs=[tensor(1, 1 + step % 20)]).call("ranker", 50)
    tab = show(trace)
    assert tab.inner_text("#run h1").startswith("The whole run")
    assert tab.inner_text("#lead h1").startswith("encoder (all shapes)")
    assert tab.locator("#lead .plot circle").count() == 20
    tab.click("#run button:text-is('ranker')")
    assert tab.inner_text("#lead h1").startswith("ranker")
    tab.select_option("#model", "encoder (1×20)")
    assert tab.inner_text("#lead h1").startswith("encoder (1×20): 119 µs")


def test_light_and_dark(show):
    tab = show(net())
    background = "getComputedStyle(document.body).backgroundColor"
    light = tab.evaluate(background)
    tab.emulate_media(color_scheme="dark")
    tab.reload()
    assert tab.evaluate(background) != light
    tab.click("#theme")
    assert tab.evaluate(background) == light


def test_kernels_functions_and_several_models(show):
    trace = Trace().call("other", 50)
    with trace.span("net"), trace.span("fc"):
        trace.launch((60, 160), name="gemm").wait(110)
    tab = show(trace)
    assert "gemm" in tab.inner_text("#details ul")
    assert [text.partition("up to")[0] for text in tab.locator(".strip > div").all_text_contents()] == [
        "GPU time",
        "Non-GPU time",
    ]
    tab.select_option("#model", "other")
    assert tab.inner_text("#details h2") == "other"
    assert "Hottest functions" in show(ROOT / "tests" / "fixtures" / "recording-v3").inner_text("#details")


@pytest.mark.parametrize("name", ["kineto.json", "nsight.csv", "paddle.txt", "perf.txt", "tensorrt.json", "xsp.md"])
def test_every_table_of_another_tools_file_opens(show, name):
    tab = show(SAMPLES / name)
    for button in tab.locator("#tables [aria-pressed]").all():
        button.dispatch_event("click")
        assert column(tab, 1)
    assert tab.locator(".frame").count() > 1
    assert not {"NaN", "undefined", "null"} & set(tab.inner_text("body").split())
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.skipif(not XSP.exists(), reason="the shared profiles are not beside the checkout")
def test_thousands_of_rows_come_a_page_at_a_time(show):
    tab = show(XSP)
    tab.click("#tables button:text-is('layers')")
    tab.press("#order [role=group]", "End")
    assert len(column(tab, 1)) <= 100
    assert int(tab.get_attribute("#tables .chosen", "data-layer")) >= 3886


def test_names_stay_text(show):
    names = [name.replace("\n", " ") for name in HOSTILE_NAMES]
    tab = show(hostile_net(), *PEAKS)
    assert tab.title().startswith("<i>net</i> 3")
    for layer, name in enumerate(names, 2):
        tab.dispatch_event(f".frame[data-layer='{layer}']", "click")
        assert tab.inner_text("#details h2") == name
    assert tab.locator("img, b, i").count() == 0
    titles = show(hostile_net(), form="svg").locator(".frame title").all_text_contents()
    assert {title.splitlines()[0] for title in titles} > set(names)


def test_markdown_links_its_pictures_and_replaces_only_its_own(runner):
    (runner.folder / "a (1)-flame.svg").write_text("mine")
    for _ in range(2):
        runner.text(net(), "--pictures", "-o", "a (1).md", *PEAKS)
    assert "is not layerprof's" in runner.result.stderr
    assert (runner.folder / "a (1)-flame.svg").read_text() == "mine"
    links = [line for line in (runner.folder / "a (1).md").read_text().splitlines() if line.startswith("![")]
    assert links == ["![Roofline](a%20%281%29-roofline.svg)"]


def test_the_roofline_places_each_layer_by_its_figures(runner):
    layers = runner.analyse(net(), *PEAKS).model()["layers"]
    runner.text(net(), "--pictures", "-o", "a.md", *PEAKS)
    circles = ElementTree.parse(runner.folder / "a-roofline.svg").iter(SVG + "circle")
    dots = [(layers[int(dot.get("data-layer")) - 1], dot) for dot in circles if dot.get("data-layer")]
    assert [layer["name"] for layer, _ in dots] == ["block.fc", "head", "block.act"]
    assert sorted(dots, key=lambda each: -float(each[1].get("r"))) == dots
    for figure, axis in (("flops_per_byte", "cx"), ("gflops_per_second", "cy")):
        (a, x), (b, y), (c, z) = [(math.log(layer[figure]), float(dot.get(axis))) for layer, dot in dots]
        assert (y - x) / (z - x) == pytest.approx((b - a) / (c - a), abs=0.01)


def test_a_run_writes_the_page_and_the_pictures(runner):
    runner.profile("nn.Sequential(nn.Linear(64, 64))(torch.ones(64, 64))")
    for name in ("roofline.svg", "flame.svg"):
        assert f"]({name})" in (runner.out / "report.md").read_text()
        assert ElementTree.parse(runner.out / name).getroot().tag == SVG + "svg"
    assert (runner.out / "report.html").read_text() == runner("report", runner.out, "--format", "html").stdout
