"""Makes docs/console.png. Given a folder, it puts a picture of every page there instead, wide and on a phone."""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from box_office import PAGES, address, troubled
from harness import ROOT, headless

with TemporaryDirectory() as data, troubled(Path(data)) as shop, headless() as browser:
    if len(sys.argv) == 1:
        page = browser.new_page(viewport={"width": 1400, "height": 900}, device_scale_factor=1.25)
        page.goto(shop.console)
        page.get_by_text("Raw JSON").wait_for()
        page.screenshot(path=ROOT / "docs/console.png")
        sys.exit()
    for width in [1400, 375]:
        for number, (tenant, place) in enumerate(PAGES):
            page = browser.new_page(viewport={"width": width, "height": 600})
            page.goto(address(shop, tenant, place))
            page.locator("h1").wait_for()
            name = re.split(r"\W", place)[0]
            page.screenshot(path=Path(sys.argv[1], f"{width}-{number:02}-{name}.png"), full_page=True)
            page.close()
