import pytest

pytest.register_assert_rewrite("tests.migration.results", "tests.migration.support")
