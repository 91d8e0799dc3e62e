"""Run by petastorm's own interpreter: pickles what its two readers give for each URL."""

import pickle
import sys

from petastorm import make_batch_reader, make_reader
from petastorm.predicates import in_set


def read(url):
    with make_reader(url, reader_pool_type="dummy", shuffle_row_groups=False) as reader:
        fields = [
            (f.name, f.numpy_dtype.__name__, f.shape, f.nullable) for f in reader.schema.fields.values()
        ]
        rows = [(bytes(r.noun_id), bytes(r.text), r.image.dtype.name, r.image.tolist()) for r in reader]
    with make_batch_reader(url, reader_pool_type="dummy", shuffle_row_groups=False) as reader:
        batches = [{name: column.tolist() for name, column in b._asdict().items()} for b in reader]
    # On a busy machine its thread pool can decide that it is done before it has handed out any work.
    with make_reader(url, predicate=in_set({rows[0][0]}, "noun_id"), reader_pool_type="dummy") as reader:
        of_first_class = sum(1 for _ in reader)
    return {"fields": fields, "rows": rows, "batches": batches, "of_first_class": of_first_class}


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps([read(url) for url in sys.argv[1:]]))
