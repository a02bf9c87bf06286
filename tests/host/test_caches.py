"""The caches are read from the folders in which Linux describes them."""

import os

import pytest

from augend.driver.targets import find_target
from augend.host import caches
from augend.host.caches import Cache
from augend.targets.cores import fitted

FILES = "level", "type", "size", "ways_of_associativity", "shared_cpu_map"


@pytest.fixture
def described(tmp_path, monkeypatch):
    def read(*rows):
        core = min(os.sched_getaffinity(0))
        for number, row in enumerate(rows):
            (folder := tmp_path / f"cpu{core}/cache/index{number}").mkdir(parents=True)
            for name, text in zip(FILES, row.split(), strict=False):
                (folder / name).write_text(f"{text}\n")
        monkeypatch.setattr(caches, "_CPUS", str(tmp_path))
        return caches.data_caches()

    return read


def test_sizes_ways_and_sharing(described):
    found = described(
        "1 Data 48K 12 00000001,00000001",
        "1 Instruction 32K 8 00000001,00000001",
        "2 Unified 1280K 20 00000001,00000001",
        "3 Unified 54M 12 ffffffff,ffffffff",
    )
    assert found == {
        1: Cache(48 << 10, 12, 2),
        2: Cache(1280 << 10, 20, 2),
        3: Cache(54 << 20, 12, 64),
    }
    own = fitted(find_target("cpu:avx512"), "icelake-server", found).processor
    assert (own.l1_bytes, own.l1_ways, own.l2_bytes, own.l2_sharers) == (49152, 12, 1310720, 2)


@pytest.mark.parametrize(
    "rows",
    [(), ("1 Data", "2 Unified"), ("1 Data lots 8 1",), ("1 Data 0K 8 1", "2 Unified 9999M 8 1")],
)
def test_the_record_stands_where_the_machine_says_nothing_sensible(described, rows):
    record = find_target("cpu:neon")
    assert fitted(record, "generic", described(*rows)) == record


def test_a_size_is_taken_without_the_ways(described):
    own = fitted(find_target("cpu:neon"), "generic", described("1 Data 64K")).processor
    assert (own.l1_bytes, own.l1_ways) == (64 << 10, 8)
