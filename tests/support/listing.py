"""A builder's rows without a build, for tests of many inputs."""

from shardsmith import Media, Reject
from shardsmith.options import assign


def listed(builder_class, source, **options):
    """Each row as its split, key and fields; a file is its name and whether it is there. Or a `Reject`."""
    assert builder_class.detect(source) > 15
    builder = builder_class.without_cache()
    builder.source = source
    assign(builder, options)
    builder.columns()
    return [
        row if isinstance(row, Reject) else (split, row.key, _plain(dict(row.fields)))
        for split in builder.splits()
        for row in builder.records(split)
    ]


def _plain(value):
    if isinstance(value, Media):
        return value.name.rpartition("/")[2], value.found
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
