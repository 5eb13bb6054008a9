from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from flawgate.artifacts.decision import Publication
from flawgate.evaluation.comparison import ModelPredictions
from flawgate.report.terminal import format_publication
from flawgate.report.writing import write_report
from flawgate.rules.curve import CurvePoint
from tests.report.runs import dataset_of, model, parts, run_of

HOSTILE = [
    '"><img src=x onerror=document.title=1>',
    "</style><script>document.title=1</script>",
    "{{ 7*7 }} | **@team** [a](http://example.invalid) #12 `b` &amp;",
]


@pytest.fixture
def dataset(tmp_path):
    return dataset_of(tmp_path / "data", parts())


@pytest.fixture
def show(page, tmp_path):
    def show(run):
        write_report(**run, output_directory=tmp_path)
        page.goto((tmp_path / "report.html").as_uri())

    return show


@pytest.fixture
def hostile(tmp_path):
    names = {f"{HOSTILE[0]}\u202e{name}": boxes for name, boxes in parts(HOSTILE).items()}
    dataset = dataset_of(tmp_path / "data", names, notes=tuple(HOSTILE))
    candidate, champion = model(dataset, misses=range(9), fails=[12]), model(dataset, misses=[11])
    return run_of(dataset, candidate, champion, name=HOSTILE[2], files=tuple(HOSTILE))


def test_the_verdict_and_its_reasons_come_first(show, page, dataset):
    run = run_of(dataset, model(dataset, misses=range(11)), model(dataset))
    show(run)
    assert page.inner_text("h1") == "Reject\nCandidate small is not fit to replace version 1."
    assert page.locator("#reasons li").all_inner_texts() == list(run["decision"].judgement.comparison.reasons)
    order = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
    assert order == ["checks", "candidates", "test", "curves", "confusion", "data", "pictures"]
    assert "Failed. The loss diverged." in page.inner_text("#candidates")


def test_scores_say_which_class_the_champion_does_not_know(show, page, dataset, tmp_path):
    knowing = model(dataset)
    dents = {image: [b for b in boxes if b.label == "dent"] for image, boxes in knowing.predictions.items()}
    run = run_of(dataset, knowing, ModelPredictions(dents, {"dent": 0.5}, ["dent"]))
    show(run)
    printed = format_publication(Publication(decision=run["decision"], champion="1"), tmp_path)
    for text in (page.inner_text("header"), (tmp_path / "summary.md").read_text(), printed):
        assert "Version 1 was not trained on scratch" in text
    show(run_of(dataset, knowing, knowing))
    assert "not trained on" not in page.inner_text("header")


def test_the_page_asks_for_nothing_and_its_pictures_load(show, page, hostile):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    show(hostile)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert complaints == []
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)") == [48] * 10


def test_the_policy_stops_a_script_that_got_in(show, page, dataset, tmp_path):
    show(run_of(dataset, model(dataset)))
    with (tmp_path / "report.html").open("a") as file:
        file.write("<script>document.title = 'ran'</script>")
    page.reload()
    assert page.title() == "Promote: small · flawgate"


def test_hostile_names_are_shown_as_text(show, page, hostile):
    show(hostile)
    for section in ("checks", "test", "curves", "confusion", "data", "pictures"):
        assert all(name in page.inner_text(f"#{section}") for name in HOSTILE), section
    assert f"{HOSTILE[0]}\\u202e0.png" in page.inner_text("#pictures")
    assert HOSTILE[2] in page.inner_text("h1")
    assert page.locator("script, [onerror], a:not([href^='#'])").count() == 0


def test_hostile_names_are_text_in_the_summary(hostile, tmp_path):
    write_report(**hostile, output_directory=tmp_path)
    tokens = MarkdownIt("commonmark").enable("table").parse((tmp_path / "summary.md").read_text())
    spans = [span for token in tokens for span in token.children or ()]
    assert [span.content for span in spans if span.type != "text"] == ["report.html"]
    texts = [span.content for span in spans]
    assert not any(trigger in text for text in texts for trigger in ("@team", "://", "#12"))
    assert HOSTILE[2] in [text.replace("\u200b", "") for text in texts]


def test_the_summary_gives_both_models_figures(dataset, tmp_path):
    write_report(
        **run_of(dataset, model(dataset, misses=range(6)), model(dataset, fails=[12])),
        output_directory=tmp_path,
    )
    summary = (tmp_path / "summary.md").read_text()
    assert (
        "| small | 100.0% | 66.7% | 50.0% | 0.0% |\n| Version 1 | 100.0% | 96.0% | 0.0% | 25.0% |" in summary
    )
    assert "Candidate large failed: The loss diverged." in summary


def test_what_was_not_measured_says_so(show, page, tmp_path):
    dataset = dataset_of(tmp_path / "data", parts(["dent"], good=0))
    dataset = replace(dataset, classes=("dent", "unseen"))
    show(run_of(dataset, model(dataset), model(dataset)))
    assert page.locator("#test tbody tr").first.locator("td").last.inner_text() == "not measured"
    assert page.locator("#test tr", has_text="unseen").inner_text().count("not measured") == 5
    assert "not measured" in page.locator("#checks tr", has_text="False-reject").inner_text()
    assert "not measured" in page.locator("#curves figure", has_text="unseen").inner_text()
    assert "Good parts" not in page.inner_text("#pictures")
    assert "| 0.0% | not measured |" in (tmp_path / "summary.md").read_text()


def test_with_no_test_image_left(show, page, dataset):
    show(run_of(dataset, model(dataset), model(dataset), tested=False))
    assert page.locator("h2").all_inner_texts() == ["Candidates", "Test scores", "Data health"]
    assert "Not measured" in page.inner_text("#test")
    assert "left out 16 test images" in page.inner_text("#data")


def test_a_first_model_is_shown_against_its_floors(show, page, dataset):
    show(run_of(dataset, model(dataset, misses=[0])))
    assert page.locator("#checks h3").all_inner_texts() == ["Against fixed limits"]
    assert page.locator("#pictures h3").all_inner_texts() == [
        "Defects it misses 1",
        "Good parts it fails none",
    ]
    assert page.locator(".champion").count() == 0


def test_a_winner_in_service_is_no_change(show, page, dataset):
    show(run_of(dataset, model(dataset), serving_as="2"))
    assert page.inner_text("h1") == "No change\nCandidate small is the champion already, as version 2."


@pytest.mark.parametrize("classes", [1, 30])
def test_long_names_and_long_lists_fit_the_page(show, page, tmp_path, classes):
    names = [f"{number}{'long' * 60}" for number in range(classes)]
    dataset = dataset_of(
        tmp_path / "data", parts(names, 30, name="deep/" * 50 + "{}"), notes=("Clipped",) * 900
    )
    files = tuple(f"{number}.png" for number in range(5000))
    show(run_of(dataset, model(dataset, misses=range(20)), model(dataset), name="n" * 200, files=files))
    assert (tmp_path / "report.html").stat().st_size < 500_000
    assert "and 4,950 more" in page.text_content("#data")
    for width in (360, 760, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_same_inputs_give_the_same_bytes(hostile, tmp_path):
    for directory in ("first", "second"):
        write_report(**hostile, output_directory=tmp_path / directory)
    for name in ("report.html", "summary.md"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "second" / name).read_bytes()


def test_the_curve_marks_the_chosen_point(show, page, dataset):
    rates = {2.0: (0.5, 0, 0), 1.0: (0.1, 0.05, 0.15), 0.5: (0, 0.05, 0.35), 0.25: (0, 0.05, 0.9)}
    curve = [
        CurvePoint(factor=factor, escape_rate=escapes, false_reject_rate=rejects, review_rate=reviews)
        for factor, (escapes, rejects, reviews) in rates.items()
    ]
    show(run_of(dataset, model(dataset), model(dataset)) | {"curve": curve})
    assert [row.split() for row in page.locator("#dispositions tbody tr").all_inner_texts()] == [
        ["×", "2", "50.0%", "0.0%", "0.0%"],
        ["Chosen", "10.0%", "5.0%", "15.0%"],
        ["×", "0.5", "0.0%", "5.0%", "35.0%"],
    ]
    # The axes end at 40% of good parts and 20% of defective parts.
    chosen = page.locator("#dispositions circle.candidate")
    assert (chosen.get_attribute("cx"), chosen.get_attribute("cy")) == ("50.0", "50.0")


def test_a_bundle_without_a_detector_says_that_escapes_are_not_measured(show, page, tmp_path):
    dataset = dataset_of(tmp_path / "data", parts(defective=0, good=10))
    bundle = ModelPredictions({}, {}, (), dispositions=dict.fromkeys(dataset.entries, "pass"))
    run = run_of(dataset, bundle)
    show(run)
    assert page.locator("h2").all_inner_texts() == ["Checks", "Candidates", "Test scores", "Data health"]
    printed = format_publication(Publication(decision=run["decision"], champion="1"), tmp_path)
    for text in (page.inner_text("header"), (tmp_path / "summary.md").read_text(), printed):
        assert "The escape rate is not measured" in text


def test_the_summary_and_the_terminal_count_the_images_left_out(dataset, tmp_path):
    run = run_of(dataset, model(dataset), model(dataset), tested=False)
    write_report(**run, output_directory=tmp_path)
    printed = format_publication(Publication(decision=run["decision"], champion="1"), tmp_path)
    for text in ((tmp_path / "summary.md").read_text(), printed):
        assert "Left out 16 of 16 test images" in text
