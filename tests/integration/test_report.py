import re
from html.parser import HTMLParser

import pytest

import dlsm
from dlsm.engine.report import data
from tests.integration.names import NAMES


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.texts = []
        self.urls = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_page_is_self_contained_and_escapes_user_text(named_run):
    page = ParsedPage(named_run.report())
    texts = set(page.texts)
    assert {*NAMES, "<b>group 0</b>"} <= texts
    assert {"script", "b", "link"}.isdisjoint(page.tags)
    assert page.urls and all(url.startswith("data:image/") for url in page.urls)
    assert {"Training", "Map", "Hierarchy", "Memberships", "Degree against activity and popularity"} <= texts
    assert {f"{value:.3f}" for value in named_run.evaluate().values() if isinstance(value, float)} <= texts
    for community in named_run.communities().summary["members"]:
        assert f"{community['community']}: {community['typical'][0]}" in texts


def test_map_shows_a_sample_and_top_nodes_cover_all(any_run, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "MAX_SAMPLE_SIZE", 15)
    path = any_run.report(tmp_path / "page.html")
    assert ParsedPage(path).tags.count("circle") == 15
    table = re.search(r"<th>in-degree</th>(.*?)</table>", path.read_text("utf-8"), re.DOTALL)[1]
    expected_ids = any_run.embeddings().sort_by([("in_degree", "descending")])["id"][:10].to_pylist()
    assert re.findall(r"<bdi>(\d+)", table) == [str(node_id) for node_id in expected_ids]


def test_graph_with_one_edge_has_a_report(tmp_path):
    run = dlsm.train([("a", "b")], tmp_path / "run", steps=1, test_fraction=0, valid_fraction=0)
    assert "No pairs were held out." in ParsedPage(run.report()).texts
    with pytest.raises(dlsm.DlsmError, match=r"\.html"):
        run.report(tmp_path / "report.json")
