"""The dashboard in a real Chromium."""

import re
import subprocess
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from hinstream.consumers.batch.job_config import read_jobs
from hinstream.consumers.batch.runs import find_latest_run
from hinstream.consumers.web.client import request_sign_in_link
from hinstream.consumers.web.jobs import attach_jobs
from support.broker import wait_until
from support.events import make_edge, make_label, make_node, make_text
from support.programs import require_program
from support.web import BIBLIOGRAPHY_EVENTS, WAIT_TIMEOUT_SECONDS, ApiClient, serve_in_thread, start_serve_process

SETTINGS = {"classify": ["paper"], "similar": ["author-paper-author"]}
MARKUP = "<script>document.title='ran'</script><img src=x>"

expect.set_options(timeout=1000 * WAIT_TIMEOUT_SECONDS / 4)


@pytest.fixture(scope="module")
def browser():
    path = require_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu"], timeout=1000 * WAIT_TIMEOUT_SECONDS
        )


@contextmanager
def open_dashboard(browser, api, url=None):
    """Yield the dashboard's page, and assert that it raises no error and requests nothing from another server."""
    errors = []
    with browser.new_context(viewport={"width": 1400, "height": 1200}, reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(1000 * WAIT_TIMEOUT_SECONDS / 4)
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console",
            lambda message: message.type == "error" and "status of 4" not in message.text and errors.append(message),
        )
        page.on("request", lambda request: request.url.startswith(api.url) or errors.append(request.url))
        page.goto(url or api.context.create_sign_in_link())
        yield page
    assert errors == []


def search_node(page, query):
    page.get_by_role("combobox", name="Find a node").fill(query)
    page.get_by_role("option").filter(has_text=query).first.click()


def test_empty_network_page_shows_working_curl_command(browser, tmp_path):
    with serve_in_thread(tmp_path / "it's $(exit 1)") as api, open_dashboard(browser, api) as page:
        expect(page.get_by_role("heading", name="The network is empty")).to_be_visible()
        api.send(["{"])
        expect(page.get_by_text("was rejected: the line is not JSON")).to_be_visible()
        require_program("curl")
        subprocess.run(page.locator("pre").inner_text(), shell=True, check=True, capture_output=True)
        expect(page.locator("#schema")).to_contain_text("author writes paper: 1")
        expect(page.locator("#class-sizes")).to_contain_text("--classify")


def test_feed_updates_and_search_opens_node_page(browser, tmp_path):
    with serve_in_thread(tmp_path, **SETTINGS) as api, open_dashboard(browser, api) as page:
        api.send([*BIBLIOGRAPHY_EVENTS, '{"kind":"edge"}'])
        expect(page.locator("#feed")).to_contain_text("Fast joins")
        api.send([make_node("paper:5", name="Late news"), make_label("paper:5", "ir")])
        expect(page.locator("#feed li").filter(has_text="Late news")).to_contain_text("given")
        expect(page.locator("#class-sizes .legend")).to_contain_text("ir")
        expect(page.locator("#keywords")).to_contain_text("neural")
        expect(page.locator("#rejected tbody")).to_contain_text('{"kind":"edge"}')
        expect(page.locator("#rate canvas")).to_be_visible()

        search_node(page, "Author 1")
        expect(page.get_by_role("heading", level=1)).to_have_text("Author 1")
        expect(page.locator("#peers li")).to_have_text(["Äuthor 20.667"])
        page.get_by_label("Meta-path").fill("author-papr-author")
        page.keyboard.press("Enter")
        expect(page.locator("#peers")).to_contain_text("did you mean 'paper'")
        page.locator("#neighbourhood a circle").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Fast joins")
        expect(page.locator("#node .ranking")).to_have_text("db100%")


def test_explanation_evaluation_and_suggestion_panels(browser, tmp_path):
    with serve_in_thread(tmp_path, **SETTINGS) as api, open_dashboard(browser, api) as page:
        api.send([*BIBLIOGRAPHY_EVENTS, make_label("paper:4", "ml"), make_node("paper:2", name="Second thoughts")])
        page.get_by_role("button", name="Cross-validate").click()
        expect(page.locator("#evaluation")).to_contain_text("of 3 hidden labels")
        page.get_by_role("button", name="Suggest").click()
        page.locator("#suggestions").get_by_role("link", name="Second thoughts").click()
        expect(page.locator("#explanation")).to_contain_text("cites>, 1 hop")
        expect(page.locator("#explanation li")).to_contain_text("Fast joins")
        search_node(page, "Author 1")
        page.locator("#peers").get_by_role("button", name="0.667").click()
        expect(page.locator("#peers li")).to_contain_text("Through Fast joins (0.667)")


def test_markup_is_rendered_as_text(browser, tmp_path):
    key, other = f"paper:{MARKUP}#?%", "<img src=x>:1"
    with serve_in_thread(tmp_path, **SETTINGS) as api, open_dashboard(browser, api) as page:
        api.send(
            [
                *(
                    make_node(key, name=MARKUP, attrs={MARKUP: MARKUP}),
                    make_node(other, name=MARKUP),
                    make_edge(other, key, "<img>"),
                ),
                *(make_label(key, MARKUP), make_text(key, f"{MARKUP} word word word", field=MARKUP), MARKUP),
            ]
        )
        for panel in "#feed", "#class-sizes", "#keywords", "#rejected":
            expect(page.locator(panel)).to_contain_text(MARKUP)
        expect(page.locator("#schema")).to_contain_text("<img src=x> <img> paper")
        assert page.locator("main img, main script").count() == 0
        search_node(page, key)
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(page.locator("#neighbourhood")).to_contain_text(MARKUP)
        assert page.locator("main img, main script, #matches img, #matches script").count() == 0
        assert page.title() == f"{MARKUP} · hinstream"


def test_token_form_signs_in(browser, tmp_path):
    with (
        serve_in_thread(tmp_path, "0123456789abcdef", **SETTINGS) as api,
        open_dashboard(browser, api, api.url) as page,
    ):
        api.send(BIBLIOGRAPHY_EVENTS)
        for token, expected_text in ("wrong", "not this worker's token"), ("0123456789abcdef", "Fast joins"):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(expected_text)


def test_printed_link_signs_in_once_and_reveals_no_token(browser, tmp_path):
    with start_serve_process(tmp_path / "network") as (process, log_path):
        link = wait_until(lambda: re.search(r"Dashboard: +(\S+)\n", log_path.read_text()))[1]
        api, token = ApiClient.connect(tmp_path / "network"), (tmp_path / "network" / "token").read_text().strip()
        api.send(BIBLIOGRAPHY_EVENTS)
        with open_dashboard(browser, api, link) as page:
            expect(page.locator("#schema")).to_contain_text("author writes paper")
            assert page.url == f"{api.url}/"
            assert page.context.cookies() == []
            assert token not in page.evaluate("JSON.stringify(localStorage)")
            page.get_by_role("link", name="Metrics").click()
            expect(page.locator("pre")).to_contain_text("hinstream_ready 1.0")
            page.goto(link)
            page.get_by_role("link", name="Sign out").click()
            expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        with open_dashboard(browser, api, link) as page:
            expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
            page.goto(request_sign_in_link(tmp_path / "network"))
            expect(page.locator("#schema")).to_contain_text("author writes paper")
        process.terminate()
        assert process.wait(WAIT_TIMEOUT_SECONDS) == 0
    assert token not in log_path.read_text()


def test_event_source_survives_restart_with_slow_recovery(browser, tmp_path):
    recovery_allowed = threading.Event()

    def delay_recovery(context):
        context.worker.on_recovering.append(lambda: recovery_allowed.wait(WAIT_TIMEOUT_SECONDS))

    with browser.new_context() as context:
        page = context.new_page()
        with serve_in_thread(tmp_path, no_auth=True) as api:
            page.goto(f"{api.url}/healthz")
            page.evaluate("""() => {
              const source = new EventSource("/feed");
              const show = ({ type, data }) => (document.title += `${type} ${JSON.parse(data).window};`);
              for (const type of ["windows", "reset"]) source.addEventListener(type, show);
            }""")
            wait_until(lambda: api.context.broadcaster.reader_count == 1)
            api.send([make_node("paper:1")])
            expect(page).to_have_title("windows 1;")
        with serve_in_thread(tmp_path, prepare=delay_recovery, no_auth=True, port=api.port, wait=False) as api:
            try:
                wait_until(lambda: api.context.broadcaster.reader_count == 1)
                assert api.request("/readyz").json == {"error": "recovering"}
            finally:
                recovery_allowed.set()
            wait_until(api.context.worker.started.is_set)
            api.send([make_node("paper:2")])
            expect(page).to_have_title("windows 1;windows 2;")


def test_finished_job_is_listed_and_its_report_opens(browser, tmp_path):
    jobs = read_jobs(tmp_path, [{"algorithm": "rank", "path": "author-paper", "every": "1h"}])
    with (
        serve_in_thread(tmp_path, prepare=lambda context: attach_jobs(context, jobs)) as api,
        open_dashboard(browser, api) as page,
    ):
        api.send([*BIBLIOGRAPHY_EVENTS, make_node("author:a3", name=MARKUP)])
        with page.expect_popup() as popup:
            page.locator("#jobs").get_by_role("link", name="Report").click()
        expect(page.locator("#jobs")).to_contain_text("rank, every 1h")
        expect(popup.value.locator(".bars").first).to_contain_text(MARKUP)
        expect(popup.value.locator(".parts")).to_have_css("display", "grid")
        for file_name, path in ("report.html", "/jobs/rank/report"), ("ranks.parquet", "/jobs/rank/tables/ranks"):
            (find_latest_run(tmp_path, "rank") / file_name).write_bytes(b"damaged")
            assert f"{file_name} is damaged" in api.request(path).json["error"]
