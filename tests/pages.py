"""Reading a report."""

from html.parser import HTMLParser

MARKUP = '<script src="x.js">&amp;$a_{'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))
        self.text = "|".join(self.texts)
        self.verdict = next(found["class"] for _, found in self.tags if "verdict" in found.get("class", ""))[8:]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())

    def row(self, name):
        return self.texts[self.texts.index(name) + 1 :][:4]
