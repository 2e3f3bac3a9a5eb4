import grimp
import pytest


@pytest.mark.parametrize("package", ["pairpick", "pairpick_index"])
def test_no_two_files_import_each_other(package):
    graph = grimp.build_graph(package, cache_dir=None)
    links = {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}
    assert len(links) > 3 and not links & {(b, a) for a, b in links}
