"""`vfib serve`: its API, and its page in a real browser."""

import http.client
import io
import json
import os
import re
import subprocess
import tempfile

import pytest
from playwright.sync_api import expect

from pipeline import Predictor
from pipeline.browser.asking import Answerer, asking_routes
from pipeline.browser.server import Server
from tests.helpers.chat_server import serving
from tests.helpers.programs import BIN, wait_until
from tests.helpers.project import vfib

pytestmark = pytest.mark.slow

SENTENCE = "The _____ circle moves _____."


@pytest.fixture(scope="module")
def predictor(reference):
    return Predictor.load(reference.work)


@pytest.fixture
def served(predictor, tmp_path, monkeypatch):
    """Whatever it stores is in the folder `temporary`."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    answerer = Answerer(predictor, folder)
    with serving(Server(asking_routes(answerer, max_megabytes=1))) as server:
        server.answerer, server.stored = answerer, lambda: sorted(folder.iterdir())
        yield server
    answerer.forget()


def ask(server, **form):
    response = server.app.test_client().post(f"/ask?token={server.token}", data=form)
    return response.status_code, response.json


def test_it_answers_as_predict_does_and_reads_a_clip_once(served, reference):
    video = reference.videos()[0]
    _, first = ask(served, video=(video.open("rb"), "../../my clip.avi"), sentence=SENTENCE)
    printed = json.loads(vfib("predict", video, SENTENCE, "--json", "--run-workdir", reference.work))
    assert (first["filled"], first["blanks"]) == (printed["filled"], printed["blanks"])
    stored = served.stored()
    choices = {each["word"] for each in first["blanks"][0][-2:]}
    _, second = ask(served, clip=first["clip"], sentence="It moves ___.", choices="|".join(choices))
    assert {each["word"] for each in second["blanks"][0]} == choices
    assert ask(served, video=(video.open("rb"), "again.avi"), sentence=SENTENCE)[1]["clip"] == first["clip"]
    assert served.stored() == stored

    served.answerer.kept_seconds = 0
    ask(served, clip=first["clip"], sentence=SENTENCE)
    wait_until(lambda: not served.stored(), "the clip to be deleted")
    assert ask(served, clip=first["clip"], sentence=SENTENCE)[0] == 410


def test_bad_requests_get_a_plain_message_and_leave_nothing(served, reference):
    video = reference.videos()[0].read_bytes()
    for content, form, message in [
        (b"not a video", {"sentence": SENTENCE}, r"^notes\.mp4: "),
        (b"", {"sentence": SENTENCE}, r"^notes\.mp4: "),
        (video, {"sentence": "No blank."}, "has no blank"),
        (video, {"sentence": SENTENCE, "start": "soon"}, "soon"),
        (video, {"sentence": SENTENCE, "choice": "red"}, "'choice' is unknown"),
        (video, {}, "Send a form with a `sentence`"),
    ]:
        status, reply = ask(served, video=(io.BytesIO(content), "notes.mp4"), **form)
        assert status == 400
        assert re.search(message, reply["error"])
        assert not served.stored()


def test_an_upload_over_the_limit_is_refused_before_it_is_sent(served):
    connection = http.client.HTTPConnection(*served.server_address)
    headers = {"Content-Length": "5000000000", "Content-Type": "multipart/form-data; boundary=x"}
    connection.request("POST", f"/ask?token={served.token}", headers=headers)
    response = connection.getresponse()
    assert (response.status, "The limit is 1 MB" in json.load(response)["error"]) == (413, True)


def test_on_the_page_a_clip_is_uploaded_asked_about_and_deleted_on_leaving(page, served, reference):
    page.goto(served.url)
    page.set_input_files("#file", {"name": "big.mp4", "mimeType": "video/mp4", "buffer": bytes(1_000_001)})
    expect(page.locator("#error")).to_have_text("big.mp4 is over the limit of 1 MB.")
    dropped = """(bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "a.avi"));
        return transfer;
    }"""
    transfer = page.evaluate_handle(dropped, list(reference.videos()[0].read_bytes()))
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    for sentence, rows in ((SENTENCE, ["Blank 1", "Blank 2"]), ("<b>It</b> moves ___.", ["Best answers"])):
        served.answerer.forget()  # the page then sends it again
        page.fill("[name=sentence]", sentence)
        page.keyboard.press("Enter")
        expect(page.locator("#answers th")).to_have_text([f"{row} (unsure)" for row in rows])  # it has hardly learnt
    expect(page.locator("#sentence")).to_contain_text("<b>It</b> moves ")
    expect(page.locator("#attention img")).to_have_js_property("naturalWidth", 566)
    assert served.stored()
    page.reload()
    wait_until(lambda: page.wait_for_timeout(20) or not served.stored(), "the clip to be deleted")


def test_the_command_prints_its_address_and_cleans_up_when_it_is_stopped(reference, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    command, environment = [BIN / "vfib", "serve", "--run-workdir", reference.work], {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        port, token = re.search(r"http://127.0.0.1:(\d+)/\?token=(\w+)", process.stdout.readline()).groups()
        head = '--x\r\nContent-Disposition: form-data; name="{}\r\n\r\n'
        body = (head.format('sentence"') + f"{SENTENCE}\r\n" + head.format('video"; filename="a.avi"')).encode()
        body += reference.videos()[0].read_bytes() + b"\r\n--x--\r\n"
        statuses = []
        for given in ("", token):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("POST", f"/ask?token={given}", body, {"Content-Type": "multipart/form-data; boundary=x"})
            statuses.append(connection.getresponse().status)
        process.terminate()
    assert (statuses, process.returncode, list(folder.glob("vfib*"))) == ([403, 200], 0, [])
