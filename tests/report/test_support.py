import pytest

from scripts import make_support_table


@pytest.mark.slow
def test_the_table_is_what_compiling_and_running_each_cell_gives():
    published = make_support_table.PAGE.read_text()
    assert published == make_support_table.page(), "run python scripts/make_support_table.py"
