"""Reads the DOM that Chromium has made of a report, and prints what a test needs of it as JSON."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass
class Node:
    tag: str
    attributes: dict[str, str | None]
    children: list["Node | str"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            if isinstance(child, Node):
                yield from child.walk()

    def all(self, tag: str) -> list["Node"]:
        return [node for node in self.walk() if node.tag == tag]

    def having(self, attribute: str) -> list["Node"]:
        return [node for node in self.walk() if attribute in node.attributes]

    def text(self) -> str:
        parts = (child if isinstance(child, str) else child.text() for child in self.children)
        return "".join(parts).replace("\xa0", " ")


class Tree(HTMLParser):
    """A dumped DOM closes every element but the void ones."""

    def __init__(self) -> None:
        super().__init__()
        self.open = [Node("html", {})]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        node = Node(tag, dict(attrs))
        self.open[-1].children.append(node)
        if tag != "meta":
            self.open.append(node)

    def handle_endtag(self, tag: str) -> None:
        self.open.pop()

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def read_article(article: Node) -> dict[str, object]:
    tables: dict[str, list[dict[str, str]]] = {}
    for table in article.having("data-table"):
        titles = [title.text().strip() for title in table.all("th")]
        tables.setdefault(str(table.attributes["data-table"]), []).extend(
            dict(zip(titles, (cell.text().strip() for cell in row.all("td")), strict=True))
            for row in table.all("tr")[1:]
        )
    return {
        "title": article.all("h1")[0].text(),
        "text": article.text(),
        "figures": {
            tile.attributes["data-key"]: tile.all("b")[0].text()
            for tile in article.having("data-key")
        },
        "tables": tables,
    }


tree = Tree()
tree.feed(sys.stdin.read())
page = tree.open[0]
json.dump(
    {
        "title": page.all("title")[0].text(),
        "tags": sorted({node.tag for node in page.walk()}),
        "attributes": sorted({name for node in page.walk() for name in node.attributes}),
        "links": [node.attributes["href"] for node in page.having("href")],
        "articles": [read_article(article) for article in page.all("article")],
    },
    sys.stdout,
)
