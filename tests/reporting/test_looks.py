"""How the page is drawn: its pictures, on paper and in the dark."""

import colorsys
import re
from pathlib import Path

import numpy as np
import pypdf
import pytest
from markdown_it import MarkdownIt

import certify
from certify import Ball, Head
from certify.model.origin import Origin
from tests.reporting.heads import BURIED, COMPASS, HEALTHY, HOSTILE

# Whether the map paints the point (x, y) of its 200 by 200 grid with this kind of area.
COVERS = """([kind, x, y]) => [...document.querySelectorAll("#regions ." + kind)]
    .some(path => path.isPointInFill(new DOMPoint(x + 0.5, y + 0.5)))"""
# Each piece of text with its colour and the colour behind it.
COLOURS = """() => [...document.querySelectorAll("h1, p, li, td, b, pre, #margins text")]
    .map(element => {
        let behind = element;
        while (getComputedStyle(behind).backgroundColor == "rgba(0, 0, 0, 0)")
            behind = behind.parentElement;
        const style = getComputedStyle(element);
        const ink = element instanceof SVGElement ? style.fill : style.color;
        return [ink, getComputedStyle(behind).backgroundColor];
    })"""


def rgb(colour):
    return np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255


def luminance(colour):
    return ((rgb(colour) + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]


def crowd(dead):
    """Four healthy classes, and this many just inside the first."""
    rows = np.vstack([COMPASS[:4], np.outer(np.linspace(0.99, 0.999, dead), [1, 0])])
    return Head(rows, [0] * 4 + [-1] * dead, own_range=Ball(2))


def test_dead_classes_at_one_spot_are_counted(show):
    page = show(crowd(27))
    assert page.inner_text("#margins .bad b") == "27 classes can never win"
    marks = page.locator("#margins .bad text").all_text_contents()
    assert {mark[0] for mark in marks} == {"×"} and sum(int(mark[1:]) for mark in marks) == 27
    assert page.locator("#margins circle").first.is_visible()
    # The picture's text keeps its size on a phone.
    assert page.locator("#margins text").first.bounding_box()["height"] >= 12


def test_a_class_short_of_a_margin_is_not_shown_as_never_winning(show):
    page = show(Head(COMPASS, [0, 0, 0, 0, 0.5], own_range=Ball(2)), margin=1)
    assert page.inner_text("#margins .bad b") == "1 class can never win by more than 1"
    assert "no lead is above 1" in page.inner_text("#legend")
    assert page.evaluate(COVERS, ["nobody", 100, 100]) and page.evaluate(
        COVERS, ["region", 190, 100]
    )


def test_leads_are_not_plotted_where_their_size_is_arbitrary(show):
    assert not show(Head(COMPASS)).locator("#margins").count()


def test_no_healthy_region_is_red_or_amber(show):
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    page = show(Head(np.column_stack([np.cos(angles), np.sin(angles)])))
    fills = page.eval_on_selector_all(
        "#regions .region", "x => x.map(e => getComputedStyle(e).fill)"
    )
    assert len(fills) == 20
    assert all(90 < 360 * colorsys.rgb_to_hls(*rgb(fill))[0] < 300 for fill in fills)


def test_the_map_accounts_for_every_class_and_shows_in_the_dark(show):
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    rows = np.vstack([np.column_stack([np.cos(angles), np.sin(angles)]), [[0, 0], [0.01, 0]]])
    page = show(Head(rows, [0] * 20 + [1e-9, -1], own_range=Ball(2)))
    assert page.locator("#legend li:has(.region)").all_inner_texts() == [
        f"class {k}" for k in range(20)
    ]
    dead, thin = page.locator(".absent").all_inner_texts()
    assert dead.endswith("can never win): class 21.") and thin.endswith("far out): class 20.")
    page.emulate_media(color_scheme="dark")
    paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    edges = page.eval_on_selector_all("#legend rect", "x => x.map(e => getComputedStyle(e).stroke)")
    assert all((luminance(edge) + 0.05) / (paper + 0.05) >= 3 for edge in edges)


def test_the_outside_of_a_ball_is_no_tie(show):
    page = show(HEALTHY)
    assert page.evaluate(COVERS, ["outside", 2, 9]) and not page.evaluate(COVERS, ["nobody", 2, 9])
    assert "outside the range" in page.inner_text("#legend")
    assert "tie" not in page.inner_text("#legend")
    page = show(Head(COMPASS[[0, 0, 1]], own_range=Ball(2)))
    assert page.evaluate(COVERS, ["nobody", 150, 100]) and "a tie" in page.inner_text("#legend")


@pytest.mark.parametrize(
    ("media", "scheme", "is_dark"),
    [("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)],
)
def test_text_can_be_read_in_each_scheme(show, media, scheme, is_dark):
    page = show(BURIED, classes=[0, 4])
    page.emulate_media(media=media, color_scheme=scheme)
    pairs = [[luminance(colour) for colour in pair] for pair in page.evaluate(COLOURS)]
    assert len(pairs) > 30 and all((paper < 0.1) == is_dark for _, paper in pairs)
    assert all((max(pair) + 0.05) / (min(pair) + 0.05) >= 4.5 for pair in pairs)


def test_a_long_table_has_its_header_on_every_printed_sheet(show):
    page = show(crowd(60))
    page.emulate_media(media="print")
    page.pdf(path="r.pdf", format="A4")
    sheets = [" ".join(sheet.extract_text().split()) for sheet in pypdf.PdfReader("r.pdf").pages]
    with_rows = [text for text in sheets if "Raise its bias" in text]
    assert len(with_rows) >= 3 and all("Why it can never win" in text for text in with_rows)


def hostile():
    origin = Origin(name="<img src=x> `` # *a*", warnings=("<script>1</script> ``` [a](b)\n# c",))
    return Head(COMPASS[[4, 4, 4, 4, 0, 1]], labels=HOSTILE, own_range=Ball(2), origin=origin)


def test_a_command_wraps_between_its_words_and_is_copied_as_one_line(show):
    page = show(BURIED, margin=0.5, exclude=[1])
    expected = (
        "certify check model.cert head.npz --own-range --margin 0.5 --exclude 1 --all-classes"
    )
    page.click("#command")
    assert page.evaluate("getSelection().toString()").strip() == expected
    boxes = [word.bounding_box() for word in page.locator("#command span").all()]
    assert len({box["y"] for box in boxes}) > 1 and len({box["height"] for box in boxes}) == 1


def test_the_page_is_offline_and_labels_are_text(show, tab, here):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    page = show(hostile(), weakest=2)
    assert requests == [(here / "r.html").as_uri()]
    assert page.title() == "Argmax audit of <img src=x> `` # *a*"
    assert page.locator("script, img, a").count() == 0
    assert HOSTILE[0] in page.inner_text("#findings") and "=1+1" in page.inner_text("#duplicates")
    assert r"1/2\n# h" in page.inner_text("#weakest") and HOSTILE[4] in page.inner_text("#legend")


def test_the_short_form_is_markdown_in_which_labels_are_text(tab, here):
    head = hostile()
    certify.report(certify.prove(head), head, "card.md", weakest=0)
    text = Path("card.md").read_text()
    tab.set_content(MarkdownIt("commonmark").enable("table").render(text))
    assert (
        tab.inner_text("strong")
        == "Looking at the last layer alone, 4 of this model's 6 classes can never be its top "
        "prediction."
    )
    assert tab.locator("script, img, a, b, em, table, h1").count() == 0
    shown = tab.locator("code").all_inner_texts()
    assert {head.origin.name, *(f'"{label}"' for label in HOSTILE[:4])} <= set(shown)
    assert head.sha256 in shown and shown[-1].startswith("certify check")
    assert len(text) < 3000
