import errno
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from augend.runtime import cache

KEY = "a" * 64
ENTRY = ({"shape": [2, 3], "name": "é\n"}, b"\ncode\0")


@pytest.fixture
def entry_file(cache_dir):
    cache.store(KEY, *ENTRY)
    assert cache.load(KEY) == ENTRY
    return cache_dir / f"{KEY}.augend"


@pytest.fixture
def small_cache(monkeypatch):
    """Room for 64 small entries."""
    monkeypatch.setattr(cache, "LIMIT_BYTES", 1 << 20)


def test_keys_tell_parts_apart():
    cases = [(), ("",), (b"",), ("ab",), (b"ab",), ("a", "b"), ("ab", ""), ("a1 1:b",), ("\ud800",)]
    assert len({cache.key(*parts) for parts in cases}) == len(cases)


def test_memoryviews_count_as_their_bytes():
    array = np.arange(12, dtype=np.int32).reshape(3, 4)
    for view in array, array[:, ::2], array[:0], array[0, 0, ...]:
        assert cache.key(memoryview(view)) == cache.key(view.tobytes())


def test_key_follows_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", str(tmp_path))
    monkeypatch.setattr(cache, "_compiler_digest", cache._compiler_digest.__wrapped__)
    (tmp_path / "sub").mkdir()
    keys = [cache.key()]
    for name, text in ("a.py", "1"), ("a.py", "2"), ("sub/b.ll", "1"):
        (tmp_path / name).write_text(text)
        keys.append(cache.key())
    monkeypatch.setattr(cache.llvm, "VERSION", "another")
    assert len({*keys, cache.key()}) == 5


def test_default_folder_is_the_user_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("AUGEND_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for setting, folder in ("", ".cache"), (str(tmp_path / "xdg"), "xdg"):
        monkeypatch.setenv("XDG_CACHE_HOME", setting)
        assert cache.load(KEY) is None
        cache.store(KEY, *ENTRY)
        assert (tmp_path / folder / "augend" / f"{KEY}.augend").exists()


def test_any_damage_is_a_miss(entry_file):
    good = entry_file.read_bytes()
    for at in range(len(good)):
        for bad in good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]:
            entry_file.write_bytes(bad)
            assert cache.load(KEY) is None
    cache.store(KEY, *ENTRY)
    assert cache.load(KEY) == ENTRY


def test_entry_under_another_name_is_a_miss(entry_file):
    entry_file.rename(entry_file.with_stem("b" * 64))
    assert cache.load("b" * 64) is None


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("moved", path)])
def test_only_regular_files_are_read(entry_file, make):
    entry_file.rename(entry_file.with_name("moved"))
    make(entry_file)
    assert cache.load(KEY) is None
    cache.store(KEY, *ENTRY)


@pytest.mark.parametrize("bit", [0o020, 0o002])
def test_what_others_can_write_is_not_loaded(entry_file, bit):
    for path in entry_file, entry_file.parent:
        mode = path.stat().st_mode
        path.chmod(mode | bit)
        assert cache.load(KEY) is None
        path.chmod(mode)


def test_what_another_user_owns_is_not_loaded(entry_file, monkeypatch):
    if os.geteuid() != 0:
        monkeypatch.setattr(os, "geteuid", lambda: entry_file.stat().st_uid + 1)
        assert cache.load(KEY) is None
        return
    for path in entry_file, entry_file.parent:
        os.chown(path, 12345, -1)
        assert cache.load(KEY) is None
        os.chown(path, 0, -1)


def test_a_read_only_folder_serves_and_stays_as_it_is(entry_file, cache_dir, caplog):
    cache_dir.chmod(0o500)
    cache.store("b" * 64, *ENTRY)
    assert (cache.load(KEY), cache.load("b" * 64)) == (ENTRY, None)
    assert "it is read-only" in caplog.text


def test_unusable_folder_is_harmless(cache_dir):
    cache_dir.write_text("a file")
    cache.store(KEY, *ENTRY)
    assert cache.load(KEY) is None


def test_full_or_read_only_disk_is_harmless(entry_file, cache_dir, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "no space")

    before = set(cache_dir.iterdir())
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    cache.store("b" * 64, *ENTRY)
    assert set(cache_dir.iterdir()) == before
    assert cache.load(KEY) == ENTRY


def test_least_recently_used_go_and_other_files_stay(small_cache, entry_file, cache_dir):
    strangers = [cache_dir / "notes.txt", cache_dir / ("c" * 64), cache_dir / "model.augend"]
    for path in strangers:
        path.write_text("mine")
        os.utime(path, (0, 0))
    keys = [cache.key(str(i)) for i in range(200)]
    for age, key in enumerate(keys):
        cache.store(key, {}, bytes(16000))
        os.utime(cache_dir / f"{key}.augend", (age + 1, age + 1))
        os.utime(entry_file, (0, 0))
        assert cache.load(KEY) == ENTRY
        assert sum(path.stat().st_size for path in cache_dir.iterdir()) <= cache.LIMIT_BYTES
    kept = [cache.load(key) is not None for key in keys]
    assert kept == sorted(kept)
    assert sum(kept) > 32
    assert all(path.exists() for path in strangers)


def test_stores_seldom_list_the_folder(small_cache, monkeypatch):
    listings = []
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listings.append(folder) or listdir(folder))
    for i in range(200):
        cache.store(cache.key(str(i)), {}, b"")
    assert len(listings) < 15


def test_oversized_entry_evicts_nothing(small_cache, entry_file):
    cache.store("b" * 64, {}, bytes(cache.LIMIT_BYTES))
    assert cache.load("b" * 64) is None
    assert cache.load(KEY) == ENTRY


def test_concurrent_use_never_gives_a_wrong_entry(small_cache):
    def use(i):
        key, entry = cache.key(str(i % 90)), ({"i": i % 90}, bytes([i % 90]) * 9000)
        cache.store(key, *entry)
        return cache.load(key) in (None, entry)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(use, range(400)))
