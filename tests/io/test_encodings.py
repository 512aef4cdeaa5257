"""Text is decoded as UTF-8, UTF-16, UTF-32 or Windows-1252, or the message asks for its encoding."""

import gzip
import io

import pytest

from mercer.io import DataWarning, read_table

LATE_ACCENT = ("size,town\n" + "1,Pau\n2,Aix\n" * 50_000 + "3,Évry\n").encode("cp1252")


def read(data, **options):
    return read_table(io.BytesIO(data), **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_accent_may_come_late(pack):
    with pytest.warns(DataWarning, match="line 100002 is not UTF-8.*Windows-1252"):
        table = read(pack(LATE_ACCENT))
    assert table.town.value_counts().to_dict() == {"Pau": 50_000, "Aix": 50_000, "Évry": 1}
