"""`vfib browse`, in a real browser."""

import http.client
import io
import shutil

import av
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from manifests.manifest import Clip
from pipeline.browser.media import _as_webm
from pipeline.browser.server import Server
from pipeline.runs.recorded_run import RecordedEvaluation, RecordedRun
from tests.helpers.chat_server import COLOURS, chat_server, completion, last_colour, serving, text_in
from tests.helpers.colour_project import ColourProject
from tests.helpers.programs import require
from tests.helpers.videos import write_video

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    require("chromium", "ffmpeg")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails on any error in the page, any dialog, and any request that leaves this machine."""
    faults = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on(
            "request", lambda each: "//127.0.0.1:" in each.url or each.url.startswith("data:") or faults.append(each)
        )
        yield page
    assert not faults


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Six blanks. The model is right but for the last, and without frames it says red."""
    with chat_server() as server:
        project = ColourProject(tmp_path_factory.mktemp("served"), server)
        project.write([*project.rows[:5], project.rows[5].replace("It ends", f"{MARKUP} ends")])
        server.reply = lambda body: completion(MARKUP, "length") if MARKUP in text_in(body) else last_colour(body)
        project.run(evaluate_compare="chat-text", evaluate_controls="reversed")
    return project


def test_it_filters_searches_and_plays_by_keyboard_and_text_stays_text(page, served):
    with serving(Server(RecordedRun(served.work))) as server:
        page.goto(server.url)
        counts = ["all 6", "wrong 1", "right 5", "helped by video 3", "hurt by video 0", "needs time 5", "bad reply 1"]
        expect(page.locator("#filters button")).to_have_text(counts)
        page.keyboard.press("ArrowDown")
        expect(page.locator("#facts dd")).to_have_text(["test-red-blue"])
        expect(page.locator("#answers th")).to_have_text(["chat", "shuffled videos", "reversed", "chat-text"])
        expect(page.locator("#answers .word").nth(2)).to_have_text("red")
        expect(page.locator("#clip video")).not_to_have_js_property("currentTime", 0)  # an AVI, and it plays

        page.keyboard.press("2")
        expect(page.locator("#sentence")).to_have_text(f"{MARKUP} ends in green.")
        expect(page.locator("#answers .reply").first).to_have_text(f"“{MARKUP}” · cut off")
        assert page.locator("img").count() == 0
        page.keyboard.press("1")
        expect(page.locator("#list li")).to_have_count(6)
        page.keyboard.type("/GREEN-red")
        expect(page.locator("#status")).to_have_text("1–1 of 1")
        page.reload()
        expect(page.locator("#facts dd")).to_have_text(["test-green-red"])
        page.fill("#search", "(nothing")
        expect(page.locator("#status")).to_have_text("No blank matches.")


def test_it_shows_attention_and_key_frames_where_the_videos_are_gone(page, reference, tmp_path):
    page.set_viewport_size({"width": 360, "height": 700})
    with serving(Server(RecordedRun(reference.work), videos=tmp_path / "gone")) as server:
        page.goto(server.url)
        for figure in ("#attention img", "#clip img"):
            expect(page.locator(figure)).not_to_have_js_property("naturalWidth", 0)
        best = next(row for row in reference.table("predictions.csv") if row["split"] == "test")["top5"].split()
        expect(page.locator("#answers tr").first.locator(".word")).to_contain_text(best)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_of_30000_blanks_the_page_holds_a_hundred(page, served, monkeypatch):
    columns = RecordedEvaluation.columns
    monkeypatch.setattr(RecordedEvaluation, "columns", lambda *given: {k: v * 5000 for k, v in columns(*given).items()})
    with serving(Server(RecordedRun(served.work))) as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_have_text("1–100 of 30,000")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#status")).to_have_text("101–200 of 30,000")
        page.keyboard.press("ArrowUp")
        expect(page.locator("#blank-99")).to_have_attribute("aria-selected", "true")
        expect(page.locator("#list li")).to_have_count(100)


def test_it_serves_this_machine_alone_and_only_its_own_files(served):
    with serving(Server(RecordedRun(served.work))) as server:

        def status(path, host="localhost"):
            connection = http.client.HTTPConnection(*server.server_address)
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

        assert server.server_address[0] == "127.0.0.1"
        assert (status("/run"), status("/run", "films.example")) == (200, 403)
        assert {
            status(path) for path in ("/../server.py", "/clip?split=test&place=6", "/blank?split=../x&place=0")
        } == {404}


@pytest.mark.parametrize("name", ["film.avi", "film.mkv", "film.ts"])
def test_a_stretch_of_any_container_becomes_webm_of_that_stretch(name, tmp_path):
    require("ffmpeg")
    frames = (np.full((48, 64, 3), colour, np.uint8) for colour in COLOURS.values() for _ in range(25))
    write_video(tmp_path / name, frames, rate=25)
    with av.open(io.BytesIO(_as_webm(tmp_path / name, Clip("", name, 1.2, 1.8)).data)) as container:
        means = [frame.to_ndarray(format="rgb24").mean((0, 1)).argmax() for frame in container.decode(video=0)]
    assert (len(means), set(means)) == (15, {1})
