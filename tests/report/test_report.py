import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import chdir

import numpy as np
import pytest
from commands import attempt, ok, pairs_in, unordered
from databases import extracted, match, verified
from pictures import exif_with, gps_tags, mural, save, strip
from PIL import Image
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

HOSTILE = ["<img src=x onerror=alert(1)>.jpg", "<!--<script>$js.jpg", "</script>'\" - Copy.jpg"]
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)
SCREENS = {"desktop": (1280, 900), "phone": (390, 780)}


class Page:
    def __init__(self, driver):
        self.driver, self.run, self.tell = driver, driver.execute_script, driver.execute_cdp_cmd

    def open(self, path, screen="desktop"):
        (width, height), phone = SCREENS[screen], screen == "phone"
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": phone}
        self.driver.get("about:blank")
        self.tell("Emulation.setDeviceMetricsOverride", size)
        self.tell("Emulation.setTouchEmulationEnabled", {"enabled": phone})
        self.driver.get(path.as_uri())

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.all(selector)[0].text

    def click(self, selector):
        self.run("arguments[0].scrollIntoView({block: 'center'})", found := self.all(selector)[0])
        found.click()

    def search(self, words):
        self.all("#search")[0].clear()
        self.all("#search")[0].send_keys(words)

    def press(self, key):
        webdriver.ActionChains(self.driver).send_keys(key).perform()

    def until(self, script):
        return WebDriverWait(self.driver, 10, 0.05).until(lambda _: self.run(f"return {script}"))

    def box(self, selector):
        return self.run("return arguments[0].getBoundingClientRect()", self.all(selector)[0])

    def swipe(self, *steps):
        """Each step is where the fingers are."""
        for number, fingers in enumerate([*steps, []]):
            kind = "touchEnd" if not fingers else "touchMove" if number else "touchStart"
            points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(fingers)]
            self.tell("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            time.sleep(0.03)


def run_shown(page, selector, folder):
    with chdir(folder):
        return [attempt(*shlex.split(line)[1:]) for line in page.text(selector).split(" && ")]


def save_marks(page, folder):
    page.tell("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    page.click("#save")
    WebDriverWait(page.driver, 10, 0.05).until(lambda _: (folder / "deny.txt").exists())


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


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []
    browser.execute_script("localStorage.clear()")


@pytest.fixture(scope="module")
def heap(once):
    """Eight photos heading north 22 m apart, four of another wall, a stray and an empty file."""

    def build(folder):
        images = strip(folder / "images", [f"north/Shot{n}.jpg" for n in range(8)], step=80)
        for number, path in enumerate(sorted(images.glob("north/*"))):
            tags = exif_with(gps=gps_tags(50 + number / 5000, 8))
            save(Image.open(path).copy(), path, quality=95, exif=tags)
        strip(images, [f"yard/{n}.jpg" for n in range(4)], seed=100, step=80)
        save(mural(77), images / "stray.jpg")
        (images / "empty.jpg").touch()
        listed = "-o", folder / "pairs.txt", "--index", folder / "index"
        ok("pairs", images, *listed, "--report", folder / "expected.html")
        match(database := extracted(images, folder / "db"), folder / "pairs.txt")
        ok("report", folder / "index", "-o", folder / "verified.html", "--project", database)

    return once("heap", build)[0]


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("kind", ["expected", "verified"])
def test_the_questions_that_people_bring(page, heap, tmp_path, kind, screen):
    page.open(heap / f"{kind}.html", screen)
    assert page.text("h1") == "The photos fall into 2 groups, of 8, 4"
    assert f"This is {kind}" in page.text("#advice")
    assert page.text("#source").startswith("images, 20")
    assert page.run("return document.documentElement.scrollWidth") <= SCREENS[screen][0]
    if kind == "verified":
        assert f"Tried\n78\nVerified\n{len(verified(heap / 'db'))}" in page.text("#figures")

    page.click("#cards .card:nth-child(2)")
    assert [card.text for card in page.all("#details .card")] == [f"yard/{n}.jpg" for n in range(4)]
    assert page.box("#title")["top"] >= 0 and page.box("#title")["bottom"] < SCREENS[screen][1]
    page.click("#close")

    assert page.text(".alone") == "stray.jpg"
    page.click(".alone .card")
    assert "partner." in page.text("#details") and page.all("#details .partners") == []
    page.click("#close")

    page.search("  C:\\Photos\\NORTH\\shot 3.JPG")
    page.click("#hits button")
    assert page.text("#title") == "north/Shot3.jpg"
    page.click("#details .partners .card")
    assert page.box("#sides img")["width"] > 250 and len(page.all("#sides .point")) >= 2 * 15
    assert "GPS distance\n22 m" in page.text("#facts")
    assert ("%" in page.text("#facts")) == (kind == "expected")  # a tried pair needs no chance
    page.driver.refresh()  # the URL holds the selection
    wrong = page.text("#pair-title").split(" ↔ ")
    assert "north/Shot3.jpg" in wrong and page.text("#title") == "north/Shot3.jpg"

    page.click("#mark")
    page.click("#pair-close")
    page.click("#close")
    save_marks(page, tmp_path)
    command = shlex.split(page.text("#command"))
    assert command[-2:] == ["--deny", "deny.txt"]
    assert ("match" if kind == "verified" else "pairs") in command
    ok("export", heap / "index", "-o", tmp_path / "p", "--deny", tmp_path / "deny.txt")
    lost = unordered(pairs_in(heap / "pairs.txt")) - unordered(pairs_in(tmp_path / "p"))
    assert lost == {frozenset(wrong)}


@pytest.mark.parametrize("command", ["report", "pairs"])
def test_the_next_deny_file_keeps_the_pairs_of_the_last(page, heap, tmp_path, command):
    (tmp_path / "deny.txt").write_text("yard/0.jpg yard/1.jpg\n")
    start = {
        "report": (heap / "index", "-o"),
        "pairs": (heap / "images", "-o", tmp_path / "p", "--index", heap / "index", "--report"),
    }
    ok(command, *start[command], tmp_path / "r.html", "--deny", tmp_path / "deny.txt")
    page.open(tmp_path / "r.html")
    assert page.run("return [...denied]") == ['"yard/0.jpg"\t"yard/1.jpg"\n']


@pytest.mark.parametrize("index", [(), ("--index", "index")])
def test_a_lists_page_names_it_and_shows_a_mark_as_applied(page, tmp_path, monkeypatch, index):
    monkeypatch.chdir(tmp_path)
    strip(tmp_path / "in", [f"{n}.jpg" for n in range(3)])
    ok("pairs", "in", "-o", "mine.txt", "--report", "r.html", *index)
    page.open(tmp_path / "r.html")
    assert "shows the list mine.txt" in page.text("#next") and "mine.txt" in page.text("#next pre")
    assert str(tmp_path) not in (tmp_path / "r.html").read_text()
    page.run("mark(0, true)")
    save_marks(page, tmp_path)
    page.click("#marked button")  # the file still holds the pair
    assert page.all("#save")[0].is_displayed() and "save it again" in page.text("#saving")
    page.run("mark(0, true)")
    assert not any(result.status for result in run_shown(page, "#command", tmp_path))
    page.open(tmp_path / "r.html")
    assert page.text("#marked small").startswith("Applied")
    assert len(pairs_in(tmp_path / "mine.txt")) == 2


@pytest.fixture
def street(data, page, tmp_path):
    """Every second photo of three like houses, with the page on their model open."""
    (tmp_path / "in").mkdir()
    for path in sorted((data / "posed/street/images").iterdir())[::2]:
        shutil.copy(path, tmp_path / "in")
    attempt("reconstruct", tmp_path / "in", "-o", tmp_path / "out")
    page.open(tmp_path / "out/report.html")
    assert not page.text("h1").startswith("The model is good")
    return data / "posed/street"


@pytest.mark.slow
def test_photos_between_like_houses_mend_the_fold_as_the_page_says(page, street, tmp_path):
    assert "Add photos between" in page.text("#reasons")
    shutil.copytree(street / "images", tmp_path / "in", dirs_exist_ok=True)
    run_shown(page, "#next pre", tmp_path / "out")
    page.open(tmp_path / "out/report.html")
    assert page.text("h1") == "The model is good. All 19 photos are in it"
    judge = sys.executable, street.parents[1] / "score-model", street, tmp_path / "out/sparse/0"
    assert json.loads(subprocess.check_output(judge))["right"] > 0.97


@pytest.mark.slow
def test_one_mark_parts_two_places_and_the_next_page_says_so(page, street, tmp_path):
    first, second = page.run("const [q] = data.questions; return [q.first, q.second]")
    page.click(".question input")
    page.click("#undo-all")
    assert page.run("return denied.size") == 0
    page.click(".question input")
    save_marks(page, tmp_path / "out")
    assert len(pairs_in(tmp_path / "out/deny.txt")) == len(first) * len(second) > 1
    run_shown(page, "#next pre", tmp_path / "out")  # which now names the saved file
    page.open(tmp_path / "out/report.html")
    assert "the pairs that you denied" in page.text("#reasons")
    assert "SIFT" not in page.text("header") and "Nothing" not in page.text("#lists")


def test_marks_from_another_tab_or_report_are_kept_shown_and_undone(page, heap, tmp_path):
    page.open(heap / "expected.html")
    first = page.driver.current_window_handle
    page.driver.switch_to.new_window("tab")
    page.open(heap / "expected.html")
    page.run("mark(0, true)")
    page.driver.close()
    page.driver.switch_to.window(first)
    page.run("mark(20, true)")
    ok("report", heap / "index", "-o", heap / "short.html", "--max-pairs", 5)
    page.open(heap / "short.html")  # which lacks the second pair
    assert len(page.all("#marked .card")) == 2
    page.click("#marked .card:nth-child(2) button")
    page.open(heap / "expected.html")
    assert page.run("return [...marked]") == [0]


def test_an_applied_mark_that_is_undone_stays_undone_and_can_be_saved(page, heap, tmp_path):
    (tmp_path / "deny.txt").write_text("yard/0.jpg yard/1.jpg\n")
    ok("report", heap / "index", "-o", tmp_path / "r.html", "--deny", tmp_path / "deny.txt")
    page.open(tmp_path / "r.html")
    page.run("mark(0, true)")
    assert [note.text[:7] for note in page.all("#marked small")] == ["Applied", "Not app"]
    page.run("mark(0, false)")
    page.click("#marked .applied button")
    page.driver.refresh()
    assert page.text("#marked small").startswith("Still denied")
    assert page.run("return [...denied]") == [] and page.all("#save")[0].is_displayed()


@pytest.mark.parametrize("screen", SCREENS)
def test_a_page_shows_each_of_two_models(page, two_scenes, screen):
    page.open(two_scenes / "out/report.html", screen)
    assert page.text("h1") == "2 places have a model each: 6 photos, good; 4 photos, good"
    assert "sparse/1" in page.text("#models") and "--splat" in page.text("#next")
    assert page.text("#joins") == "None." and page.text("#cards strong") == "Group A: 6 photos"
    page.click("#models .card:nth-child(2)")
    assert [card.text for card in page.all("#held .card")] == [f"b/{n}0.jpg" for n in range(1, 5)]
    assert "Points of model 1" in page.text("#figures") and "points-1.ply" in page.text("#next")
    assert page.text("#lists").endswith("Nothing.")
    page.search("a/3" + Keys.ENTER)
    assert page.run("return shown.cameras.length") == 6 and "Held by" in page.text("#details")
    page.click("#close")
    page.run("stage.scrollIntoView({block: 'center'})")
    time.sleep(0.4)
    scrolled, box = page.run("return scrollY"), page.box("#scene")
    x, y = int(box["left"] + 100), int(box["top"] + 250)
    if screen == "phone":
        page.swipe(*([(x, y - way)] for way in (0, 40, 80, 120)))
        assert page.until(f"scrollY > {scrolled + 50}")
    else:
        wheel = {"type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": -100}
        page.tell("Input.dispatchMouseEvent", wheel | {"modifiers": 2})  # with Ctrl
        assert page.until("eye.zoom > 1.1")
        page.tell("Input.dispatchMouseEvent", wheel | {"deltaY": 100})
        assert page.until(f"scrollY > {scrolled + 50} && eye.zoom > 1.1")


def test_a_denied_pair_is_not_shown_as_verified_and_the_terminal_names_its_file(
    page, small, tmp_path
):
    (deny := tmp_path / "deny (1).txt").write_text("0.jpg 1.jpg\n")
    out = shutil.copytree(small / "out", tmp_path / "out")
    assert f"Denied: 1 pair, read from {deny}" in ok("reconstruct", "-o", out, "--deny", deny).err
    page.open(out / "report.html")
    assert page.text("#marked small").startswith("Applied")
    assert page.run("return partnersOf(0).map((pair) => otherOf(pair, 0))").count(1) == 0
    ok("report", out / "index", "--project", out / "database.db", "-o", tmp_path / "r.html")
    page.open(tmp_path / "r.html")
    assert page.run("return pairsOf[0].filter(isDenied).map(standing)") == [
        "denied, so it is left out"
    ]


def test_on_a_phone_a_tick_leads_to_save_and_the_panel_keeps_the_focus(page, heap):
    page.open(heap / "expected.html", "phone")
    assert "pairpick reconstruct images -o model" in page.text("#next")
    page.search("shot3" + Keys.ENTER)
    for _ in range(8):
        page.press(Keys.TAB)
        assert page.run("return byId('panel').contains(document.activeElement)")
    page.run("document.activeElement.blur()")
    page.press(Keys.ESCAPE)
    assert not page.all("#panel")[0].is_displayed()
    page.run("choose({pair: 0})")
    page.click("#mark")
    page.click("#to-save")
    assert page.until("document.activeElement.id === 'save'")


def test_another_programs_model_lists_the_photos_that_it_lacks(page, built, tmp_path):
    out = built[0] / "out"
    ok("report", out / "index", "--sparse", out / "sparse/0", "-o", tmp_path / "r.html")
    page.open(tmp_path / "r.html")
    assert page.run("return byId('verdict').className") == "doubtful"  # as its project calls it
    model = shutil.copytree(out / "sparse/0", tmp_path / "model")
    ok("report", out / "index", "--sparse", model, "-o", tmp_path / "r.html")
    page.open(tmp_path / "r.html")
    assert page.text("h1").startswith("8 of 9") and "cap.jpg" in page.text(".left-out")


def test_no_statement_contradicts_the_pairs(page, heap):
    page.open(heap / "verified.html")
    failed = page.run("return [...data.a.keys()].filter(p => data.inliers[p] === 0).map(roleOf)")
    assert failed and not any("holds" in words or "guess" in words for words in failed)
    assert "guess" not in page.text("#between")
    page.open(heap / "expected.html")
    sure = "[...data.a.keys()].filter(pair => data.chances[pair] > 0.99)"
    assert min(page.run(f"return {sure}.map(pair => matchedPoints(pair).length)")) >= 4
    assert page.run("return data.holds.every((holds, pair) => !holds || data.chances[pair] >= 0.5)")


def test_only_a_weak_join_is_listed_with_the_photos_that_hang_on_it(page, tmp_path):
    wall = Image.fromarray(np.hstack([mural(seed, 640, 240) for seed in range(2)]))
    for left in (0, 40, 80, 120, 160, 200, 465, 505, 545):
        save(wall.crop((left, 0, left + 320, 240)), tmp_path / f"in/{left}.jpg", quality=92)
    save(Image.new("RGB", (320, 240)), tmp_path / "in/cap.jpg")
    ok("pairs", tmp_path / "in", "-o", tmp_path / "p", "--report", tmp_path / "r.html")
    page.open(tmp_path / "r.html")
    [card] = page.all("#joins .card")
    assert "200.jpg ↔ 465.jpg" in card.text and page.text(".hanging").startswith("3 photos hang")
    page.click(".hanging")
    assert page.run("return view.ringed") == [6, 7, 8]
    page.search("cap" + Keys.ENTER)
    assert "This frame is blank" in page.text("#details")


def test_search_lists_every_hit_and_skipped_files(page, heap):
    page.open(heap / "expected.html")
    page.search("SHOT")
    assert len(page.all("#hits button")) == 8
    page.search("empty")
    assert "empty.jpg: skipped, the file is empty" in page.text("#hits")


def test_the_map_is_north_up_and_its_scale_is_true(page, heap):
    page.open(heap / "expected.html")
    page.run("fit(members[1])")
    page.until("byId('ruler').hidden")  # that group has no GPS
    page.run("fit(members[0])")
    for _ in range(2):
        page.until("!view.waiting")
        rows = page.run("return members[0].map(photo => onScreen(photo)[1])")
        per_pixel = float(page.text("#scale").removesuffix(" m")) / page.box("#scale")["width"]
        assert (rows[0] - rows[7]) * per_pixel == pytest.approx(7 * 22.24, rel=0.02)
        page.click("#zoom-in")
    assert page.text("#scaled") == "for group 1" and "8 photos on GPS" in page.text("#legend")


def test_on_a_phone_one_finger_scrolls_and_two_zoom(page, heap):
    page.open(heap / "expected.html", "phone")
    page.run("canvas.scrollIntoView({block: 'center'})")
    scale, scrolled = page.run("return [view.scale, scrollY]")
    page.swipe(*([(195 - gap, 400), (195 + gap, 400)] for gap in (30, 45, 60)))
    assert page.run("return view.scale") == pytest.approx(2 * scale, rel=0.05)
    page.swipe(*([(195, 450 - way)] for way in (0, 40, 80, 120)))
    assert page.until(f"scrollY > {scrolled + 50}")


def test_by_keyboard_the_focus_goes_to_the_panel_and_comes_back(page, demo):
    page.open(demo[0] / "report.html")
    for _ in range(20):
        page.press(Keys.TAB)
        if page.run("return document.activeElement.closest('#cards')"):
            break
    card = page.driver.switch_to.active_element
    page.press(Keys.ENTER)
    assert page.driver.switch_to.active_element.text == "Group 1"
    page.press(Keys.ESCAPE)
    assert page.driver.switch_to.active_element == card
    stops = "[...document.querySelectorAll('button, input, canvas')].filter(e => e.tabIndex >= 0)"
    assert page.run(f"return {stops}.length") < 25


def test_the_demos_page_is_offline_follows_dark_mode_and_takes_a_click(page, demo):
    page.open(demo[0] / "report.html")
    assert page.text("body").startswith("All 48 photos should hold together")
    assert page.text("#joins") == "None." and page.all("#loops .box")
    name, x, y = page.run(
        "const [x, y] = onScreen(7);"
        "return [data.names[7], x - canvas.clientWidth / 2, y - canvas.clientHeight / 2]"
    )
    actions = webdriver.ActionChains(page.driver)
    actions.move_to_element_with_offset(page.all("#map")[0], x, y).click().perform()
    assert page.text("#title") == name
    partners = sum(name in pair for pair in pairs_in(demo[0] / "pairs.txt"))
    assert len(page.all("#details .card")) == partners
    assert page.run("return performance.getEntriesByType('resource')") == []
    for scheme, shade in (("dark", "(20, "), ("light", "(247, ")):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.tell("Emulation.setEmulatedMedia", {"features": features})
        assert shade in page.all("body")[0].value_of_css_property("background-color")


@pytest.mark.parametrize("screen", SCREENS)
def test_a_models_page_turns_the_model_and_opens_a_camera(page, built, screen):
    def picture():
        page.until("!eye.waiting")
        return page.run("return stage.toDataURL()")

    page.open(built[0] / "out" / "report.html", screen)
    assert page.text("h1") == "The model is doubtful. 8 of 10 photos are in it"
    assert "empty.jpg" in page.text("#reasons") and "Error\n0." in page.text("#figures")
    assert page.text(".left-out .card") == "cap.jpg\nblank" and page.all(".left-out img")
    assert page.run("return document.documentElement.scrollWidth") <= SCREENS[screen][0]
    page.run("stage.scrollIntoView({block: 'center'})")
    box, seen, turn = page.box("#scene"), {picture()}, page.run("return eye.turn")
    x, y = box["left"] + box["width"] / 2, box["top"] + box["height"] / 2
    if screen == "phone":
        page.swipe(*([(x + way, y)] for way in (0, 30, 60)))
        page.swipe(*([(x - gap, y), (x + gap, y)] for gap in (40, 46, 52)))
    else:
        webdriver.ActionChains(page.driver).drag_and_drop_by_offset(
            page.all("#scene")[0], 60, 0
        ).perform()
        page.press("+")
    assert page.run("return eye.turn") == pytest.approx(turn - 0.4, abs=0.05)
    assert page.run("return eye.zoom") > 1.2
    seen.add(picture())
    for view in ("front", "side", "top"):
        page.click(f"[data-view={view}]")
        seen.add(picture())
    assert len(seen) == 5
    page.run("stage.scrollIntoView({block: 'center'})")
    x, y = page.run(
        "const [x, y] = inScene(shown.cameras[5].centre);"
        "return [x - stage.clientWidth / 2, y - stage.clientHeight / 2]"
    )
    actions = webdriver.ActionChains(page.driver)
    actions.move_to_element_with_offset(page.all("#scene")[0], x, y).click().perform()
    assert page.text("#title") == "day 1/v.5.jpg" and "Held by" in page.text("#details")


def test_names_stay_text_and_those_that_the_list_cannot_hold_do_not_cost_the_page(page, tmp_path):
    images = strip(tmp_path / "images", HOSTILE)
    shutil.copy(images / HOSTILE[0], images / "0<b>copy of a photo with a long name.jpg")
    (images / "<i>empty.jpg").touch()
    result = attempt("pairs", images, "-o", tmp_path / "p", "--report", tmp_path / "report.html")
    assert result.status == 1 and "can't hold" in result.err
    page.open(tmp_path / "report.html")
    for name in HOSTILE:
        page.search(name + Keys.ENTER)
        assert page.text("#title") == name
    assert "<i>empty.jpg: the file is empty" in page.text("#lists")
    assert f"0<b>copy of a photo with a long name.jpg repeats {HOSTILE[0]}" in page.text("#pieces")
    assert "copy" not in page.text("#lists")
    assert page.all("img[src=x], b, i") == []
