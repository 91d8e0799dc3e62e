"""A builder of millions of tiny rows, with speakers, classes and a copy in every thousand."""

from datasets import ClassLabel, Features, Value

from shardsmith import Builder, Record


class TinyRows(Builder):
    def columns(self):
        label = ClassLabel(num_classes=1000)
        return Features(clip=Value("binary"), text=Value("string"), duration=Value("float64"), label=label)

    def splits(self):
        return ["train", "test"]

    def records(self, split):
        rows = int((self.source / "rows.txt").read_text())
        for position in range(rows // 20) if split == "test" else range(rows // 20, rows):
            number = position if position % 1000 else position * 7919 % rows + 1
            fields = {
                "clip": number.to_bytes(8),
                "text": "word " * (1 + number % 13),
                "duration": 1 + number * 31 % 9973 / 500,
                "label": number % 997,
            }
            yield Record(str(position), fields, "rows.txt", speaker=str(number // 300))
