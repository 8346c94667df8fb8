"""A small Parquet file, to show that an installation can read one."""

import pyarrow as pa
import pyarrow.parquet as pq


def write_clicks(path):
    pq.write_table(pa.table({"click": [1, 0] * 20, "site": ["news", "mail"] * 20}), path)
    path.chmod(0o644)
    return path
