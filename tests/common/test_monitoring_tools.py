"""A real Prometheus and a real browser, on a cluster that trains."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from etcd_server import Etcd
from harness import PATIENCE, Cluster, wait_for
from merger_copies import EtcdCluster
from texts import write_topics
from watching import HOSTILE_NAME, Metrics, fetch, free_address, watch

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("monitoring_tools")]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}; scripts/test --heavy provides it")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with watch(Cluster(tmp_path_factory.mktemp("watched"), workers=1, durable=True)) as watched:
        watched.start().call("create_matrix", name=HOSTILE_NAME, rows=1, sparse=True)
        watched.call("set", name=HOSTILE_NAME, rows=[0], cols=[3, 5, 8], values=[1, 1, 1])
        watched.call("create_model", name=f"{HOSTILE_NAME}\\", weights=[[0]])
        watched.call("merge", name=f"{HOSTILE_NAME}\\", updates=[[0]], error=2)
        metrics = {HOSTILE_NAME: 0.25}
        watched.call("report_validation", name=f"{HOSTILE_NAME}\\", error=3, metrics=metrics)
        yield watched


@contextmanager
def endless_job(cluster, name):
    text = write_topics(cluster.folder / "text.txt", 100, tokens=20_000)
    settings = ["--name", name, "--dim", 32, "--epochs", 1_000_000, "--work-dir", cluster.folder]
    done = cluster.cli("train", "word2vec", text, "--keep", "--detach", "--json", *settings)
    job = json.loads(done.stdout)["job"]
    try:
        wait_for(lambda: cluster.call("job", job=job)["merges"] >= 3, "the job to get going")
        yield job
    finally:
        cluster.call("cancel_job", job=job)


@pytest.fixture
def prometheus(cluster, tmp_path):
    """Gives the results of a query."""
    targets = [service.flags["http"] for service in cluster.services]
    scraping = {"job_name": "gradbus", "scrape_interval": "2s"}
    config = {"scrape_configs": [scraping | {"static_configs": [{"targets": targets}]}]}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    address = free_address()
    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", "--log.level=warn"]

    def query(expression):
        status, text, _ = fetch(address, "/api/v1/query?" + urlencode({"query": expression}))
        results = json.loads(text)["data"]["result"] if status == 200 else []
        return [(each["metric"], float(each["value"][1])) for each in results]

    command = [program("prometheus"), f"--web.listen-address={address}", *flags]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            yield query
        finally:
            server.kill()


def test_prometheus_scrapes_every_service(cluster, prometheus):
    with endless_job(cluster, "scraped") as job:
        wait_for(lambda: Metrics(cluster.merger)("model_error", name="scraped"), "an error")
        for service in cluster.services:
            check = [program("promtool"), "check", "metrics"]
            text = Metrics(service).text
            done = subprocess.run(check, input=text, capture_output=True, text=True, check=False)
            assert (done.returncode, done.stdout + done.stderr) == (0, "")

    def await_results(expression):
        return wait_for(lambda: prometheus(expression), expression)

    await_results("sum(up) == 4 and sum(gradbus_ready) == 4")
    assert await_results("gradbus_object_keys == 3")[0][0]["name"] == HOSTILE_NAME
    assert await_results("gradbus_model_validation == 0.25")[0][0]["metric"] == HOSTILE_NAME
    await_results(f'gradbus_job_tasks_done{{job_id="{job}",state="cancelled"}} >= 2')
    for family in "request", "call":
        buckets = f'gradbus_{family}_duration_seconds_bucket{{op="exchange"}}'
        await_results(f"histogram_quantile(0.5, sum by (le) ({buckets})) > 0")


@contextmanager
def browse(*mergers):
    """A page that must raise no dialog or error, and fetch from nobody but the mergers."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    origins = tuple(f"http://{merger.flags['http']}/" for merger in mergers)
    faults = []
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=[no_names])
        tab = browser.new_context(base_url=origins[0]).new_page()
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("pageerror", faults.append)
        tab.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        tab.on("request", lambda sent: sent.url.startswith(origins) or faults.append(sent.url))
        yield tab
        browser.close()
    assert faults == []


@pytest.fixture
def page(cluster):
    with browse(cluster.merger) as tab:
        yield tab


def test_the_page_shows_copies(tmp_path):
    from playwright.sync_api import expect

    with (
        Etcd(tmp_path / "etcd") as etcd,
        watch(EtcdCluster(tmp_path / "c", etcd.merger_flags, shards=1, replicas=2)) as cluster,
    ):
        primary, follower = cluster.grow().wait_until_mergers_in_sync()
        with browse(primary, follower) as page:
            cluster.wait_until_in_sync(0)[1].stop()
            page.goto("/")
            expect(page.locator("#copies .state")).to_have_text(["in sync"] * 3 + ["missing"])
            etcd.stop()
            expect(page.locator("#problem")).to_contain_text("can't fail over now: etcd at")
            page.goto(f"http://{follower.flags['http']}/")
            expect(page.locator("#health")).to_have_text("follower")
            expect(page.locator("#problem")).to_contain_text(primary.endpoint)
            expect(page.locator("#shards")).to_be_hidden()


def test_the_page_follows_a_job(cluster, page):
    from playwright.sync_api import expect

    def brightness():
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(color.removeprefix("rgb(").split(",")[0])

    card = page.locator("article", has_text="followed")
    with endless_job(cluster, "followed"):
        page.goto("/")
        expect(card).to_contain_text("running")
        first = card.locator("polyline").first.get_attribute("points")
        assert len(first.split()) >= 3, "the merges from before the page was opened"
        expect(card.locator("polyline").first).not_to_have_attribute("points", first)
        expect(page.locator("#workers")).to_contain_text("working")
    expect(card).to_contain_text("cancelled")
    expect(page.locator("#shards td[data-title=CPU]")).to_contain_text(["%", "%"])
    expect(page.locator("#workers td[data-title=Memory]")).to_contain_text("MiB")

    row = page.locator("#objects tr", has_text="sparse matrix")
    expect(row.locator("th")).to_have_text(HOSTILE_NAME)
    expect(row.locator("[data-title=Keys]")).to_have_text("3")
    expect(page.locator("h3", has_text="<img")).to_have_text(f"{HOSTILE_NAME}\\")
    expect(page.locator("figcaption", has_text="<img")).to_have_text(
        f"validation {HOSTILE_NAME} 0.25"
    )
    assert page.locator("img").count() == 0

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.set_viewport_size({"width": 340, "height": 700})
    wait_for(lambda: page.evaluate("document.documentElement.scrollWidth") <= 340, "it to fit")

    cluster.shards[1].kill()
    expect(page.locator("#problem")).to_contain_text("shard 1 at")
    expect(page.locator("#shards .state")).to_have_text(["up", "away"])
    cluster.shards[1].start()
    cluster.merger.kill()
    expect(page.locator("#health")).to_have_text("unreachable")
    cluster.merger.start()
    expect(page.locator("#health")).to_have_text("ready")
