import os
import shutil

import pytest
from commands import ok
from databases import extracted, match, verified
from pictures import exif_with, gps_tags, save, strip
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By

HOSTILE = ["<img src=x onerror=alert(1)>.jpg", "<!--<script>$js.jpg", "</script>'\".jpg"]
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1000"
)


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):  # root has no sandbox
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
        assert driver.get_log("browser") == []


def text(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector).text


def test_the_verdict_comes_first_and_a_click_shows_partners(browser, demo):
    browser.get((demo[0] / "report.html").as_uri())
    assert text(browser, "body").startswith("All 48 photos should hold together")
    assert len(browser.find_elements(By.CSS_SELECTOR, "#joins figure .box")) == 24
    name, x, y = browser.execute_script(
        "const [x, y] = onScreen(7);"
        "return [data.names[7], x - canvas.clientWidth / 2, y - canvas.clientHeight / 2]"
    )
    graph = browser.find_element(By.ID, "graph")
    webdriver.ActionChains(browser).move_to_element_with_offset(graph, x, y).click().perform()
    assert text(browser, "#photo h3") == name
    partners = sum(name in line for line in (demo[0] / "pairs.txt").read_text().splitlines())
    assert len(browser.find_elements(By.CSS_SELECTOR, "#photo figure")) == partners
    assert "tree: " in text(browser, "#photo figcaption")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_names_stay_text(browser, tmp_path):
    images = strip(tmp_path / "images", HOSTILE)
    shutil.copy(images / HOSTILE[0], images / "z<b>copy.jpg")
    (images / "<i>empty.jpg").touch()
    flags = "--format", "json", "--report", tmp_path / "report.html"
    ok("pairs", images, "-o", tmp_path / "pairs", *flags)
    browser.get((tmp_path / "report.html").as_uri())
    for name in HOSTILE:
        browser.find_element(By.ID, "search").clear()
        browser.find_element(By.ID, "search").send_keys(name)
        assert text(browser, "#photo h3") == name
    assert "<i>empty.jpg: the file is empty" in text(browser, "#lists")
    assert f"z<b>copy.jpg repeats {HOSTILE[0]}" in text(browser, "#lists")
    assert browser.find_elements(By.CSS_SELECTOR, "img[src=x], b, i") == []


def test_gps_positions_and_what_verified(browser, pan, tmp_path):
    for number in range(6):  # heading north
        exif = exif_with(gps=gps_tags(50 + number / 5000, 8))
        photo = Image.open(pan.images / f"f{number:02}.jpg")
        save(photo, tmp_path / "images" / f"{number}.jpg", exif=exif)
    ok("build-index", tmp_path / "images", "-o", tmp_path / "index")
    (tmp_path / "pairs").write_text("0.jpg 1.jpg\n1.jpg 2.jpg\n4.jpg 5.jpg\n0.jpg 5.jpg\n")
    match(database := extracted(tmp_path / "images", tmp_path / "db"), tmp_path / "pairs")
    ok("report", tmp_path / "index", "-o", tmp_path / "report.html", "--project", database)
    browser.get((tmp_path / "report.html").as_uri())
    assert text(browser, "h1") == "The photos fall into 2 groups, of 3, 2"
    assert f"Tried\n4\nVerified\n{len(verified(database))}" in text(browser, "#figures")
    heights = [y for _, y in browser.execute_script("return photos.map(onScreen)")]
    assert heights == sorted(set(heights), reverse=True)
    assert "6 photos on GPS positions" in text(browser, "#legend")
