import re
from collections import Counter
from pathlib import Path

import grimp
import pytest

import pairpick


@pytest.mark.parametrize("package", ["pairpick", "pairpick_index"])
def test_no_two_files_import_each_other(package):
    graph = grimp.build_graph(package, cache_dir=None)
    links = {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}
    assert len(links) > 3 and not links & {(b, a) for a, b in links}


def test_no_two_classes_share_a_name():
    files = Path(pairpick.__file__).parent.rglob("*.py")
    names = Counter(
        n for f in files for n in re.findall(r"^class (\w+)", f.read_text("utf-8"), re.M)
    )
    assert len(names) > 100 and max(names.values()) == 1, names.most_common(3)
