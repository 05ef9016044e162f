from pathlib import Path

import pytest

import _h4m_kernels

pytest.register_assert_rewrite("helpers")


@pytest.fixture(params=_h4m_kernels.available())
def simd(request):
    """Run the test once on each build of the kernels that this machine supports."""
    with _h4m_kernels.using(request.param):
        yield request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data beside the repository."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs the outside data in ../shared, which is not part of the repository")
    return path
